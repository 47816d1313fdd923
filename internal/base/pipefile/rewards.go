package pipefile

import (
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/suggest"
)

// A model with rewards is their weighted sum. Each reward is also a model of the file, under its own name.

// ScoreMethod is the one call that a model with rewards answers.
const ScoreMethod = "score"

var sumActor = ActorRef{Kind: "builtin", Name: "combined-reward"}

// key returns the model's place in the file.
func (m Model) key() string {
	if m.PartOf != "" {
		return "models." + m.PartOf + ".rewards." + m.Name
	}
	return "models." + m.Name
}

// asWritten turns a key below models.NAME into the file's own, where NAME is one of a model's rewards.
func (f *File) asWritten(key string) string {
	for _, m := range f.Models {
		if flat := "models." + m.Name; within(key, flat) {
			return m.key() + key[len(flat):]
		}
	}
	return key
}

// StageFor returns the call that a stage of the sum makes of one reward, with the args that are meant for it.
func (r Reward) StageFor(sum Stage) Stage {
	part := sum
	part.Call, part.Name = r.Name+"."+r.Method, sum.Name+"/"+r.Name
	part.Args, _ = sum.Args[r.Name].(map[string]any)
	return part
}

// CallsOf yields the calls that the file makes of a model's actor, each with the dotted key of its args.
func (f *File) CallsOf(model string) iter.Seq2[string, Stage] {
	return func(yield func(string, Stage) bool) {
		for key, stage := range f.Calls() {
			target, _ := stage.Target()
			rewards := f.Model(target).Rewards
			if stage.Uses == model && !yield(key+".args", stage.Requests()) {
				return
			}
			if stage.Uses != "" {
				stage.Args = nil
			}
			if target == model && rewards == nil && !yield(key+".args", stage) {
				return
			}
			for _, reward := range rewards {
				if reward.Name == model && !yield(key+".args."+model, reward.StageFor(stage)) {
					return
				}
			}
		}
	}
}

// rewards reads the mapping by name. A reward set to null is left out.
func (d *decoder) rewards(n *node, key string) (rewards []Reward) {
	if n.kind != mappingNode {
		d.mismatch(n, key, "a mapping of names to rewards", "write "+examples["rewards"])
		return nil
	}
	for _, child := range n.children {
		if child.isNull() {
			continue
		}
		reward, at := Reward{Model: Model{Name: child.key}}, settings.JoinKey(key, child.key)
		d.refuseMisspelt(child, at, "reward", rewardNames(rewards))
		d.decode(child, reflect.ValueOf(&reward).Elem(), at, Field{})
		rewards = append(rewards, reward)
	}
	if rewards == nil {
		d.fail(key, "%s is empty; write %s", key, examples["rewards"])
	}
	return rewards
}

func rewardNames(rewards []Reward) (names []string) {
	for _, reward := range rewards {
		names = append(names, reward.Name)
	}
	return names
}

// flatten returns a model, followed by those of its rewards.
func flatten(m Model) []Model {
	if m.Rewards != nil {
		m.Actor = sumActor
	}
	models := []Model{m}
	for i := range m.Rewards {
		m.Rewards[i].PartOf = m.Name
		models = append(models, m.Rewards[i].Model)
	}
	return models
}

func encodeModels(models []Model) *node {
	n := &node{kind: mappingNode}
	for _, m := range models {
		switch {
		case m.PartOf != "":
		case m.Rewards == nil:
			n.add(m.Name, encodeSection(reflect.ValueOf(m)))
		default:
			sum, rewards := &node{kind: mappingNode}, &node{kind: mappingNode}
			for _, reward := range m.Rewards {
				rewards.add(reward.Name, encodeSection(reflect.ValueOf(reward)))
			}
			sum.add("rewards", rewards)
			n.add(m.Name, sum)
		}
	}
	return n
}

func (d *decoder) validateRewards(key string, m Model) {
	switch {
	case !d.given[key+".rewards"]:
		if !d.given[key+".actor"] && d.sound(key+".rewards") {
			d.fail(key+".actor", "%s.actor is missing; add %s", key, examples["actor"])
		}
		return
	case m.PartOf != "":
		d.fail(key+".rewards", "a reward cannot hold others; list them under models.%s.rewards", m.PartOf)
		return
	}
	for _, name := range keysOf(reflect.TypeFor[Model]()) {
		if at := settings.JoinKey(key, name); name != "rewards" && d.given[at] {
			d.fail(at, "%s has both rewards and %s; put %[2]s on one of its rewards, as %[3]s.rewards.NAME.%[2]s", m.Name, name, key)
		}
	}
	for _, reward := range m.Rewards {
		if at := reward.key() + ".method"; !identifier.MatchString(reward.Method) {
			d.fail(at, "%s must be a method's name, such as judge, not %.80q", at, reward.Method)
		}
	}
}

// validateSum checks a stage that calls a model with rewards.
func (d *decoder) validateSum(key string, s Stage) {
	model, method := s.Target()
	m := d.file.Model(model)
	if m == nil || m.Rewards == nil || !d.sound(key+".call") {
		return
	}
	if method != ScoreMethod {
		d.fail(key+".call", "%s adds up its rewards, and has no method %q; call %[1]s.%[3]s, and give a reward that answers another call its `method`", model, method, ScoreMethod)
	}
	names := rewardNames(m.Rewards)
	for _, name := range slices.Sorted(maps.Keys(s.Args)) {
		_, isMapping := s.Args[name].(map[string]any)
		switch at := settings.JoinKey(key+".args", name); {
		case strings.Contains(name, "weight") && !slices.Contains(names, name):
			d.fail(at, "%s has no reward %q; each has its weight in the model, as %s.rewards.NAME.weight", model, name, m.key())
		case !slices.Contains(names, name):
			d.fail(at, "%s has no reward %q, and its args go by reward, as in {%s: {KEY: VALUE}}; %s", model, name, names[0], suggest.Hint(name, names))
		case !isMapping && s.Args[name] != nil:
			d.fail(at, "%s must be a mapping; write that reward's args as {KEY: VALUE}", at)
		}
	}
}
