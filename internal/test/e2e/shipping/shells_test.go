//go:build slow

package shipping_test

import (
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

// Each script prints what its shell offers for the line in $1.
var completers = map[string]string{
	"bash": `source /usr/share/bash-completion/bash_completion; source <("${1%% *}" completion bash)
		read -ra COMP_WORDS <<<"$1"; COMP_LINE=$1 COMP_POINT=${#1} COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		[[ $(complete -p "${COMP_WORDS[0]}") =~ -F\ ([^ ]+) ]] && ${BASH_REMATCH[1]}; echo "${COMPREPLY[@]}"`,
	"fish": `set program (string split ' ' $argv[2])[1]; $program completion fish | source; complete --do-complete $argv[2]`,
	// zsh completes only on a terminal. After the tab, the line is turned into an echo.
	"zsh": `program=${1%% *}; mkdir -p functions; $program completion zsh > functions/_$program
		zmodload zsh/zpty; zpty shell zsh -f -i
		zpty -w shell 'fpath=($PWD/functions); fpath+=(/usr/share/zsh/functions/**/*(/)); autoload compinit; compinit -uD; bindkey -e'
		zpty -w shell "$1"$'\t\001echo RESULT${:-:} \005 END${:-:}'
		zpty -r -m shell offered '*RESULT:*END:*'; zpty -d shell; echo ${offered##*RESULT:}`,
}

func TestSlowRealShellsCompleteTheInstalledNames(t *testing.T) {
	t.Parallel()
	e := installed(t)
	e.Vars = append(e.Vars, "HOME="+e.Dir)
	e.Write("pipeline.yaml", "")
	for shell, script := range completers {
		for line, want := range map[string]string{
			"callboard-head subm":       "submit",
			"callboard-head run pipe":   "pipeline.yaml",
			"callboard-worker --drain-": "--drain-timeout",
		} {
			Contains(t, e.Start(shell, "-c", script, shell, line).Expect(0).Stdout, want)
		}
	}
}
