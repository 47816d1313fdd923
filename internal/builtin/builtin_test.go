package builtin_test

import (
	"testing"

	"github.com/callboard/callboard/actor/dispatch"
	_ "github.com/callboard/callboard/internal/builtin"
)

func TestImportRegistersEveryActor(t *testing.T) {
	for name, methods := range map[string][]string{
		"advantage":           {"gae", "grpo", "reinforce_pp", "reinforce_pp_baseline", "rloo"},
		"brevity-reward":      {"score"},
		"combined-reward":     {"weighted_sum"},
		"data-reader":         {"inspect", "read"},
		"filter":              {"best", "varied"},
		"final-number-reward": {"score"},
		"guessing-game":       {"step"},
		"match-reward":        {"score"},
		"openai":              {"chat", "generate", "judge"},
		"row-writer":          {"write"},
		"sglang":              {"chat", "generate", "judge"},
		"tiny-critic":         {"train", "values"},
		"tiny-lm":             {"generate", "log_probs", "train", "turn"},
		"tiny-reward":         {"compare", "score", "train"},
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
