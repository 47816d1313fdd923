// Package symptoms names the usual ways in which a run goes wrong, from its metrics alone. It
// names only what still holds at the last step. docs/reports.md states each rule.
package symptoms

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/callboard/callboard/internal/run/series"
)

// Symptom is one such way.
type Symptom struct {
	Kind string `json:"kind"`
	// Step is where it began.
	Step int64 `json:"step"`
	// Title says what it is, and Detail what the figures are and what to try.
	Title  string `json:"title"`
	Detail string `json:"detail"`
	// Metrics are those that show it.
	Metrics []string `json:"metrics"`
}

func (s Symptom) String() string {
	return fmt.Sprintf("%s, since step %d: %s", s.Title, s.Step, s.Detail)
}

const (
	reward    = "reward/mean"
	truncated = "truncated/mean"
	// solvedShare is how far up its range a reward must be, for a policy that is sure of its answers to be no worry.
	solvedShare = 0.8
)

var (
	entropyKey = regexp.MustCompile(`^[^/]+/entropy$`)
	flatKey    = regexp.MustCompile(`^[^/]+/flat_groups$`)
	gapKey     = regexp.MustCompile(`^[^/]+/sampler_gap$`)
	readKey    = regexp.MustCompile(`^(reward/[^/]+|truncated/mean|[^/]+/(entropy|flat_groups|sampler_gap)|eval/[^/]+/(mean|std|min|max|rows))$`)
)

// Reads reports whether [Find] may look at a metric.
func Reads(key string) bool { return readKey.MatchString(key) }

// chart is the metrics, and what several rules take from them.
type chart struct {
	*series.Table
	keys []string
	// solved means that the reward is near its top, and no evaluation says otherwise.
	solved bool
}

// Find returns a run's symptoms, the earliest first.
func Find(table *series.Table) []Symptom {
	c := chart{Table: table, keys: slices.DeleteFunc(table.Keys(), func(key string) bool { return !Reads(key) })}
	found := c.first(heldOutKey, c.evaluationLeftBehind)
	rewards := c.course(reward)
	c.solved = len(found) == 0 && len(rewards) > 0 && c.usualRange(rewards).share(rewards.now()) >= solvedShare
	found = slices.Concat(found, c.first(entropyKey, c.entropyCollapse), c.first(flatKey, c.flatGroups), c.lengthLimit(), c.first(gapKey, c.drift))
	slices.SortStableFunc(found, func(a, b Symptom) int { return cmp.Compare(a.Step, b.Step) })
	return found
}

// first tries a rule on each metric that matches, until one has the symptom.
func (c chart) first(pattern *regexp.Regexp, rule func(key string, values course) []Symptom) []Symptom {
	for _, key := range c.keys {
		if !pattern.MatchString(key) {
			continue
		}
		if values := c.course(key); len(values) > 0 {
			if found := rule(key, values); found != nil {
				return found
			}
		}
	}
	return nil
}

func (c chart) entropyCollapse(key string, entropy course) []Symptom {
	const collapsed = 0.15
	step, holds := entropy.beyond(collapsed*entropy.start(), below)
	if !holds || c.solved {
		return nil
	}
	return []Symptom{{"entropy_collapse", step, "Entropy has collapsed", fmt.Sprintf(
		"%s has fallen from %.3g to %.3g before the task is learned, so the policy tries little else. Lower the learning rate, or raise entropy_bonus or the upper clip.",
		key, entropy.start(), entropy.now()), c.withReward(key)}}
}

func (c chart) flatGroups(key string, flat course) []Symptom {
	step, holds := flat.beyond(0.5, above)
	// A policy that has learned its task gives the same answers. One that still varies has a reward which cannot tell them apart.
	varies := slices.ContainsFunc(c.keys, func(key string) bool {
		entropy := c.courseIf(entropyKey, key)
		return len(entropy) > 0 && entropy.now() > entropy.start()/2
	})
	if !holds || c.solved && !varies {
		return nil
	}
	cause := "Such groups teach nothing: the prompts are too hard or too easy, or the reward cannot tell the responses apart."
	if c.solved {
		cause = "Most get the top reward though the policy still varies: the prompts are too easy, or the reward has a loophole."
	}
	return []Symptom{{"flat_groups", step, "Most groups are flat", fmt.Sprintf("In %.0f%% of groups all responses get the same reward. %s", 100*flat.now(), cause), c.withReward(key)}}
}

func (c chart) lengthLimit() []Symptom {
	const most, rise, nearlyAll = 0.5, 0.2, 0.85
	cut := c.course(truncated)
	if len(cut) == 0 {
		return nil
	}
	first, rewards := float64(cut[0].Value), c.course(reward)
	step, holds := cut.beyond(min(most, cut.start()+rise), above)
	// A task may want a fixed number of tokens, and is then learned with the responses cut off from the start.
	learning := first > nearlyAll && rewards.now()-rewards.start() > rewards.leastChange()
	if !holds || learning || c.solved && cut.now() < first+rise {
		return nil
	}
	return []Symptom{{"length_limit", step, "Responses hit the length limit", fmt.Sprintf(
		"%.0f%% of responses are cut off, against %.0f%% in the first step. Raise max_new_tokens if they need the room, or see whether the reward pays for length.",
		100*cut.now(), 100*first), c.withReward(truncated)}}
}

func (c chart) drift(key string, gap course) []Symptom {
	const harmless, harmful, growth = 0.05, 0.2, 4
	step, holds := gap.beyond(min(max(growth*gap.start(), harmless), harmful), above)
	if !holds {
		return nil
	}
	return []Symptom{{"sampler_drift", step, "Sampler and trainer have drifted apart", fmt.Sprintf(
		"Their log-probabilities differ by %.3g a token, against %.3g in the first step. Lower max_staleness or the learning rate, or see that both compute in the same precision.",
		gap.now(), gap[0].Value), c.withReward(key)}}
}

func (c chart) withReward(key string) []string {
	if c.Points(reward) == nil {
		return []string{key}
	}
	return []string{key, reward}
}
