# Completion for aliquot. In ~/.bashrc: source <(aliquot completion bash)
_aliquot() {
    local line
    COMPREPLY=()
    while IFS= read -r line; do
        case $line in
        :0) compopt -o default 2>/dev/null ;;
        :*) ;;
        *) COMPREPLY+=("${line%%$'\t'*}") ;;
        esac
    done < <("${1/#\~/$HOME}" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -F _aliquot aliquot kubectl-aliquot
