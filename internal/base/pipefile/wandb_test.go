package pipefile_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/base/pipefile"
)

func TestNamesThatWeightsAndBiasesWouldRefuse(t *testing.T) {
	for settings, want := range map[string]string{
		"project: team/sorting":                                  "give a team as entity",
		"project: " + strings.Repeat("p", 129):                   "allows 128 characters",
		"project: p, tags: [a, " + strings.Repeat("t", 65) + "]": "this one has 65",
		`project: p, tags: [""]`:                                 "this one has 0",
		"project: p, tags: [" + strings.Repeat("é", 64) + "]":    "<nil>",
	} {
		text := "version: 1\ndata: {path: d.jsonl}\nmodels: {m: {actor: \"builtin:x\"}}\nflow: [{call: m.f}]\nreport: {wandb: {" + settings + "}}\n"
		if _, err := pipefile.Parse(pipefile.Source{Path: "/p.yaml", Name: "p.yaml", Text: []byte(text)}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", settings, err)
		}
	}
}
