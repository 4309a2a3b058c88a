# Completes dgemma or dgemmad in fish: the one that this file is named after.
function __dgemma_complete
    set -l current (commandline -ct)
    set -l lines ('@complete@' (commandline -opc) "$current")
    set -l flag (string match -r -- '^--[^=]*=' "$current")
    if test "$lines[1]" = files
        set lines files (__fish_complete_path (string replace -r -- '^--[^=]*=' '' "$current"))
    end
    string join \n -- "$flag"$lines[2..]
end
complete -c (string replace -r '.*/(.*)\.fish$' '$1' (status filename)) -f -a '(__dgemma_complete)'
