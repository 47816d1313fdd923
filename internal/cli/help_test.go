package cli_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/cli/headcmd"
	"github.com/callboard/callboard/internal/cli/workercmd"
)

// wordsOf splits an example as a shell would, up to any redirection or pipe.
func wordsOf(line string) (words []string) {
	for _, word := range regexp.MustCompile(`'[^']*'|\S+`).FindAllString(line, -1) {
		if word == ">" || word == "|" {
			break
		}
		words = append(words, strings.Trim(word, "'"))
	}
	return words
}

func TestEveryCommandHasExamplesThatItAccepts(t *testing.T) {
	for _, program := range []func() *cobra.Command{headcmd.Command, workercmd.Command} {
		for _, described := range append(program().Commands(), program()) {
			if described.Example == "" {
				t.Errorf("%q has no example", described.Use)
			}
			for line := range strings.Lines(described.Example) {
				root, words := program(), wordsOf(line)
				if root.Use = "program"; words[0] != cli.Name() {
					t.Errorf("%q does not start with the name that the program was called by", line)
				}
				cmd, args, err := root.Find(words[1:])
				for _, check := range []func() error{
					func() error { return cmd.ParseFlags(args) },
					func() error { return cmd.ValidateArgs(cmd.Flags().Args()) },
					cmd.ValidateRequiredFlags,
				} {
					if err == nil {
						err = check()
					}
				}
				if err != nil {
					t.Errorf("%q: %v", line, err)
				}
			}
		}
	}
}
