#compdef dgemma dgemmad
local -a lines=("${(@f)$('@complete@' "${(@Q)words[1,CURRENT-1]}" "$PREFIX")}")
[[ $PREFIX == --*=* ]] && compset -P 1 '*='
if [[ $lines[1] == files ]]; then
    _files
else
    lines=("${(@)${(@)lines[2,-1]%$'\t'}/$'\t'/:}")
    _describe argument lines
fi
