package pipefile

import (
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/base/settings"
)

func TestOtherNamesAreListedOnceAndLeadToKeysThatExist(t *testing.T) {
	keys := []string{"models.NAME.rewards.NAME.weight", "evaluation.flow.INDEX.micro_batch_rows"}
	for _, section := range sections {
		for _, key := range keysOf(section.Type) {
			keys = append(keys, settings.JoinKey(section.key, key))
		}
	}
	for i, other := range otherNames {
		if other.home == inFile && !slices.Contains(keys, other.ours) && (other.ours != "" || other.note == "") {
			t.Errorf("%s leads to %q", other.theirs, other.ours)
		}
		for name := range strings.FieldsSeq(other.theirs) {
			if findOtherName(name) != &otherNames[i] {
				t.Errorf("%s is listed twice", name)
			}
		}
	}
}

func TestAnActorsRefusalGetsTheNameHere(t *testing.T) {
	f := parseValid(t, `version: 1
data: {path: d.jsonl}
models:
  t: {actor: "builtin:x", trains: true, config: {lr: 1, weight_decay: 1, actor: {optim: {lr: 1}}, lora: {r: 8}}}
flow:
  - {call: t.train, args: {beta: 1, weight_decay: 1, top_p: 1, colour: 1, actor.clip_ratio: 1}}
  - {call: t.generate, args: {top_p: 1}}
`)
	for key, want := range map[string]string{
		"models.t.config.lr":           `4:50: t: unknown key "k"; Callboard calls it learning_rate, in the trainer's config (otherwise, hint)`,
		"models.t.config.lora.r":       `4:106: t: unknown key "k"; Callboard calls it lora.rank, in the trainer's config (otherwise, hint)`,
		"models.t.config.actor":        `4:90: t: unknown key "actor.optim.lr"; Callboard calls it learning_rate, in the trainer's config`,
		"models.t.config.weight_decay": `4:57: t: unknown key "k"; hint`,
		"flow.0.args.weight_decay":     `6:37: t: unknown key "k"; it belongs in the trainer's config (otherwise, hint)`,
		"flow.0.args.top_p":            `6:54: t: unknown key "k"; it belongs in the args of policy.generate (otherwise, hint)`,
		"flow.0.args.colour":           `6:64: t: unknown key "k"; hint`,
		"flow.0.args.actor.clip_ratio": `6:75: t: unknown key "k"; Callboard calls it clip, in the args of trainer.train, as one value or [low, high] (otherwise, hint)`,
		"flow.1.args.top_p":            `7:31: t: unknown key "k"; hint`,
	} {
		if got := f.Refusal("t", key, `unknown key "k"; hint`).Error(); got != "p.yaml:"+want {
			t.Errorf("%s:\n got %s\nwant p.yaml:%s", key, got, want)
		}
	}
	if got := f.Refusal("t", "flow.0.args.beta", "beta is -1; raise it").Error(); got != "p.yaml:6:28: t: beta is -1; raise it" {
		t.Errorf("a wrong value gives %s", got)
	}
}
