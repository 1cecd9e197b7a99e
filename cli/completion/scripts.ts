import type { Suggestion } from './suggest.ts';

// The completion scripts know no commands. Each passes the line to `berth completion SHELL --answer`, so a script that
// was saved to a file still works after an upgrade, and this exchange must therefore never change. The line is passed
// in a variable, because it may hold a token. The answer's first line is "files" or "words", and each further line is
// one word.

const BASH = `# bash completion for berth
_berth() {
  local word kind
  COMPREPLY=()
  {
    read -r kind
    while IFS= read -r word; do COMPREPLY+=("$word"); done
  } < <(BERTH_COMPLETE_LINE=\${COMP_LINE:0:COMP_POINT} BERTH_COMPLETE_WORD=$2 berth completion bash --answer 2>/dev/null </dev/null)
  if [[ $kind == files ]]; then
    compopt -o default 2>/dev/null
  elif [[ \${COMPREPLY[0]-} == *= ]]; then
    compopt -o nospace 2>/dev/null
  fi
  return 0
}
complete -F _berth berth
`;

const ZSH = `#compdef berth
_berth() {
  local -a answer found ending
  answer=("\${(@f)$(BERTH_COMPLETE_LINE="\${(j: :)words[1,CURRENT-1]} $PREFIX" berth completion zsh --answer 2>/dev/null </dev/null)}")
  found=(\${answer[2,-1]})
  if [[ $answer[1] == files ]]; then
    compset -P 1 '--*='
    _files
  else
    [[ $found[1] == *= ]] && ending=(-S '')
    _describe -t values berth found "\${ending[@]}"
  fi
}
if [[ $funcstack[1] == _berth ]]; then _berth "$@"; else compdef _berth berth; fi
`;

const FISH = `# fish completion for berth
function __berth_complete
    set -lx BERTH_COMPLETE_LINE (commandline -cp | string collect)
    set -l answer (berth completion fish --answer 2>/dev/null </dev/null)
    if test "$answer[1]" = files
        # A command that fish knows nothing of gets paths, also after --flag=.
        complete -C "__berth_path "(commandline -ct | string collect --allow-empty)
    else
        string join \\n -- $answer[2..]
    end
end
complete -c berth -f -a '(__berth_complete)'
`;

export interface Shell {
  script: string;
  /** Formats one suggestion as this shell's script expects it. */
  lineOf(suggestion: Suggestion, typed: string): string;
}

export const SHELLS = {
  bash: {
    script: BASH,
    // bash breaks words at "=" and ":", and replaces only the last piece.
    lineOf: ({ word }, typed) =>
      word.slice(Math.max(0, typed.length - (process.env.BERTH_COMPLETE_WORD ?? typed).length)),
  },
  zsh: {
    script: ZSH,
    lineOf: ({ word, description }) => [word.replaceAll(':', '\\:'), description].filter(Boolean).join(':'),
  },
  fish: { script: FISH, lineOf: ({ word, description }) => [word, description].filter(Boolean).join('\t') },
} satisfies Record<string, Shell>;
