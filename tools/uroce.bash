# shellcheck shell=bash
# Completion for uroce(1). The options come from --help, so they cannot fall out of step.

_uroce_offer() {
  mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]}")
}

# Prints the index of the first word of the command that `uroce run` is given, if there is one yet.
_uroce_command_index() {
  local at=2
  while ((at <= COMP_CWORD)); do
    case ${COMP_WORDS[at]} in
      --) ((at < COMP_CWORD)) && echo $((at + 1)); return ;;
      --explain | --help | -h) ((at += 1)) ;;
      -*) [[ ${COMP_WORDS[at + 1]-} == = ]] && ((at += 1)); ((at += 2)) ;;
      *) echo "$at"; return ;;
    esac
  done
}

_uroce() {
  local subcommand=${COMP_WORDS[1]} index words
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    _uroce_offer -W 'run env stat link doctor --help --version'
    return
  fi
  [[ $subcommand == run ]] && index=$(_uroce_command_index)
  if [[ -n ${index-} ]]; then
    if declare -F _command_offset >/dev/null; then
      _command_offset "$index"
    elif ((index == COMP_CWORD)); then
      _uroce_offer -c
    else
      _uroce_offer -f
    fi
    return
  fi
  case ${COMP_WORDS[COMP_CWORD - 1]} in
    --netdev)
      mapfile -t COMPREPLY < <(cd /sys/class/net && compgen -f -- "${COMP_WORDS[COMP_CWORD]}") ;;
    --capture) compopt -o filenames 2>/dev/null; _uroce_offer -f ;;
    --format) _uroce_offer -W 'sh docker plain' ;;
    --loss | --reorder | --duplicate | --delay | --seed | --interval | --count) ;;
    *)
      [[ $subcommand =~ ^(run|env|stat|link|doctor)$ ]] || return
      words=$("$1" "$subcommand" --help | sed -n 's/^  \(-.,\)\{0,1\}\(--[a-z]*\).*/\2/p')
      [[ $subcommand == link ]] && words+=' down up'
      _uroce_offer -W "$words" ;;
  esac
}

complete -F _uroce uroce
