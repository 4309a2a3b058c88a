# What scripts/sanitize and scripts/coverage share: a build with other flags, and the tests that run on it.
root=$(cd "$(dirname "$0")/.." && pwd)
e2e=$root/tests/e2e
export DG_SOURCE_DIR=$root PYTHONDONTWRITEBYTECODE=1 DG_ALL_TESTS=1

# With no Vulkan driver, the tests that would compile shaders skip.
hide_vulkan() {
    export VK_ICD_FILENAMES=/dev/null VK_DRIVER_FILES=/dev/null VK_LAYER_PATH=/dev/null
}

# Usage: enter_build NAME CONFIGURE_ARGUMENT...
enter_build() {
    export DG_BUILD_DIR=$root/build-$1
    [[ -f $root/configure ]] || autoreconf -i "$root"
    mkdir -p "$DG_BUILD_DIR"
    cd "$DG_BUILD_DIR" || exit
    [[ -f Makefile ]] || ../configure -q --disable-shared --enable-static "${@:2}"
}

# Usage: from_makefile ARRAY EXPRESSION
from_makefile() {
    read -ra "$1" < <(make -s --eval "words: ; @echo $2" words | tail -n 1)
}

# Usage: build TARGET...
# What $plain names is compiled as usual. Instrumenting the innermost arithmetic slows every test many times.
plain="cpu/simd/%.o cpu/gemma/reference/kernel%.o"
build() {
    make -j"$(nproc)" --eval "$plain: CFLAGS = -O2" "$@" >/dev/null
}

# Builds every program, and sets $programs and $pytest to nearly all the tests.
# shellcheck disable=SC2016,SC2034,SC2154 # make expands the expressions, and the caller reads the arrays
build_suite() {
    from_makefile programs '$(filter $(check_PROGRAMS),$(TESTS))'
    from_makefile subjects '$(bin_PROGRAMS) $(filter faulty-% %-probe,$(check_PROGRAMS))'
    build "${subjects[@]}" "${programs[@]}"
    # Left out: what packages, links or documents the programs, and what is mostly others' code.
    pytest=("$e2e" --ignore="$e2e"/test_{completions,install,library,manuals}.py
        --ignore="$e2e"/test_{evaluation,http_haproxy,http_sdks,neovim}.py)
}

# Usage: run_tests PROGRAM[:SUITE]... -- PYTEST_ARGUMENT...
# The two kinds run side by side.
run_tests() {
    local programs=() status=0
    while [[ $1 != -- ]]; do
        programs+=("$1")
        shift
    done
    (
        for program in "${programs[@]}"; do
            unset CK_RUN_SUITE
            [[ $program != *:* ]] || export CK_RUN_SUITE=${program#*:}
            "./${program%:*}" >"$program.log" 2>&1 || (($? == 77)) || { status=1 && cat "$program.log"; }
        done
        exit $status
    ) &
    "${PYTHON:-python3}" -m pytest -q -p no:cacheprovider "${@:2}" || status=1
    wait $! && return $status
}
