"""libdgemma as an outside program meets it: the header, the shared object and the manual's examples."""

import os
import re
import shlex
import subprocess

import pytest

from harness import BUILD, SOURCE

HEADER = SOURCE / "client/lib/dgemma.h"
LIBRARY = BUILD / ".libs/libdgemma.so"
EXAMPLES = re.findall(r"```c\n(.*?)```", (SOURCE / "docs/library.md").read_text(), re.DOTALL)
COUNT = r"7\D+8\D+9\D+10\D+11\D+12\D*"


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def test_exports_exactly_what_the_header_declares():
    declared = set(re.findall(r"^(?!typedef)\w.*?\b(dgemma_\w+)\(", HEADER.read_text(), re.MULTILINE))
    exported = set(re.findall(r" [^A] (\w+)", output_of("nm", "-D", "--defined-only", LIBRARY)))
    assert exported == declared


def test_has_a_versioned_soname_and_needs_only_msgpack():
    dynamic = output_of("readelf", "-d", LIBRARY)
    assert "[libdgemma.so.0]" in dynamic
    needed = re.findall(r"NEEDED.*\[(.*)\]", dynamic)
    assert all(re.match(r"libmsgpack|libc\.|libpthread|ld-|lib\w+san", name) for name in needed), needed


@pytest.mark.parametrize(
    ("index", "expected"),
    [(0, COUNT), (1, COUNT + r"\d+ steps\n"), (2, r"(request \d: [1-9]\d* tokens\n){3}")],
)
def test_the_manuals_examples(demo_daemon, tmp_path, index, expected):
    (tmp_path / "example.c").write_text(EXAMPLES[index])
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{HEADER.parent}"]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    output_of(*compiler, *strict, "example.c", LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}", cwd=tmp_path)
    assert re.fullmatch(expected, output_of(tmp_path / "a.out", env=demo_daemon.environment))
