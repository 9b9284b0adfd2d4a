#compdef aliquot kubectl-aliquot
# In ~/.zshrc, after compinit: source <(aliquot completion zsh)
_aliquot() {
    local -a lines offers
    lines=("${(@f)$(${~words[1]} __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)}")
    compset -P '--[^=]#='
    if [[ $lines[-1] == :0 ]]; then
        _files
    else
        offers=("${(@)${(@)lines[1,-2]//:/\\:}/$'\t'/:}")
        _describe aliquot offers
    fi
}
if [[ $funcstack[1] == _aliquot ]]; then # loaded from $fpath
    _aliquot
else
    compdef _aliquot aliquot kubectl-aliquot
fi
