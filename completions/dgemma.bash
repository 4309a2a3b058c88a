# Completes dgemma and dgemmad in bash.
# shellcheck shell=bash
_dgemma() {
    local words=() lines word joining=''
    # Bash splits --flag=VALUE into three words.
    for word in "${COMP_WORDS[@]:0:COMP_CWORD}" "$2"; do
        if [[ $word == = || $joining ]]; then words[-1]+=$word; else words+=("$word"); fi
        if [[ $word == = ]]; then joining=yes; else joining=''; fi
    done
    [[ ${COMP_WORDS[COMP_CWORD]} == = ]] && words=("${words[@]:0:${#words[@]}-2}" "${words[-2]}=")
    mapfile -t lines < <('@complete@' "${words[@]}")
    [[ ${lines[0]-} == files ]] && compopt -o default
    lines=("${lines[@]:1}")
    COMPREPLY=("${lines[@]%%$'\t'*}")
}
complete -F _dgemma dgemma dgemmad
