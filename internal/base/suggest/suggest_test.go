package suggest

import (
	"strings"
	"testing"
)

func TestHint(t *testing.T) {
	keys := []string{"flow", "steps", "replicas", "samples_per_prompt", "prompts_per_step", "on"}
	all := "choose from " + strings.Join(keys, ", ")
	for word, want := range map[string]string{
		"flwo":                     `did you mean "flow"?`,
		"step":                     `did you mean "steps"?`,
		"replica":                  `did you mean "replicas"?`,
		"REPLICAS":                 `did you mean "replicas"?`,
		"promptsPerStep":           `did you mean "prompts_per_step"?`,
		"samples":                  `did you mean "samples_per_prompt"?`,
		"prompt":                   all, // part of two names
		"n":                        all,
		"optimizer":                all,
		"":                         all,
		strings.Repeat("x", 1<<20): all,
	} {
		if got := Hint(word, keys); got != want {
			t.Errorf("Hint(%.20q) = %q, want %q", word, got, want)
		}
	}
}

func TestHintBoundsItsList(t *testing.T) {
	if got := Hint("x", nil); got != "" {
		t.Errorf("with no names: %q", got)
	}
	got := Hint("unknown", strings.Split("abcdefghijklmnopqrstuvwxyz", ""))
	if !strings.HasSuffix(got, "o, p and 10 more") {
		t.Errorf("with 26 names: %q", got)
	}
}
