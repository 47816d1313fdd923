package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/callboard/callboard/internal/base/wire"
)

// Name returns the name that the program was called by.
func Name() string { return filepath.Base(os.Args[0]) }

// Hint returns a command line for the user to paste. It starts as this one did,
// since a bare "head" would be the system's own.
func Hint(args ...string) string {
	words := append([]string{os.Args[0]}, args...)
	for i, word := range words {
		if !regexp.MustCompile(`^[\w./:+=,@-]+$`).MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// Examples returns command lines for --help, under the name that the program was called by.
func Examples(lines ...string) string {
	indent := "  " + Name() + " "
	return indent + strings.Join(lines, "\n"+indent)
}

// Version returns the line that says which release the program is.
func Version() string { return "Callboard " + wire.ThisBuild().String() }
