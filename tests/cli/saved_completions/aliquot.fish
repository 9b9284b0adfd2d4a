# Completion for aliquot. In config.fish: aliquot completion fish | source
function __aliquot_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l flag (string match -r -- '^--[^=]*=' "$current")
    set -l lines ($words[1] __complete $words[2..] "$current" 2>/dev/null)
    if test "$lines[-1]" = :0
        set lines (__fish_complete_path (string replace -r -- '^--[^=]*=' '' "$current")) :0
    end
    set -e lines[-1]
    string join -- \n "$flag"$lines
end
complete -c aliquot -c kubectl-aliquot -f -a '(__aliquot_complete)'
