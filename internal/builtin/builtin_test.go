package builtin_test

import (
	"testing"

	"github.com/callboard/callboard/actor/dispatch"
	_ "github.com/callboard/callboard/internal/builtin"
)

func TestImportRegistersEveryActor(t *testing.T) {
	for name, methods := range map[string][]string{
		"advantage":           {"grpo", "rloo"},
		"data-reader":         {"inspect", "read"},
		"final-number-reward": {"score"},
		"match-reward":        {"score"},
		"openai":              {"chat", "generate", "judge"},
		"row-writer":          {"write"},
		"sglang":              {"chat", "generate", "judge"},
		"tiny-lm":             {"generate", "log_probs", "train"},
		"vllm":                {"chat", "generate", "judge"},
	} {
		actor, err := dispatch.Lookup(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, method := range methods {
			if _, err := actor.Method(method); err != nil {
				t.Error(err)
			}
		}
	}
}
