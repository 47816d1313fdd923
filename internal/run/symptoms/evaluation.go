package symptoms

import (
	"fmt"
	"math"
	"regexp"
	"strings"
)

// heldOutKey matches the means of an evaluation's columns whose names say that more is better.
var heldOutKey = regexp.MustCompile(`(?i)^eval/([^/]*_)?(reward|score|acc|accuracy|correct|correctness|success|solved|pass|passed|match|quality|truth)(_(func|fn|reward|score|rate))*/mean$`)

// evaluationLeftBehind looks for a fall of the evaluation, or else for a standstill, while the reward has risen.
func (c chart) evaluationLeftBehind(key string, held course) []Symptom {
	rewards := c.course(reward)
	if len(rewards) < window || len(held) < 2 {
		return nil
	}
	// Where there are many evaluations, a few together make a level.
	width := min(1+len(held)/6, 3)
	level := func(i int) float64 { return held[max(i-width/2, 0) : i+1+width/2].mean() }
	earlier, end := len(held)-width, held[len(held)-1].Step
	heldNow, rewardNow, heldRange, rewardRange := held.last(width).mean(), rewards.upTo(end).mean(), c.rangeOf(key), c.usualRange(rewards)
	rewardAt := func(i int) float64 { return rewards.upTo(held[i].Step).mean() }
	leastRise := rewards.leastChange()
	describe := func(i int, title, verb string) []Symptom {
		return []Symptom{{"evaluation_behind", int64(held[i].Step), title, fmt.Sprintf(
			"%s has risen from %.3g to %.3g, while %s has %s from %.3g to %.3g. The policy may have found a loophole in the reward, or be learning its prompts by heart.",
			reward, rewardAt(i), rewardNow, key, verb, held[i].Value, held[len(held)-1].Value), []string{reward, key}}}
	}

	peak := 0
	for i := range earlier {
		if level(i) > level(peak) {
			peak = i
		}
	}
	leastFall := max(significant*c.standardError(key, level(peak))*math.Sqrt(2/float64(width)), 0.05*math.Abs(level(peak)))
	if level(peak)-heldNow > leastFall && rewardNow-rewardAt(peak) > leastRise {
		return describe(peak, "Reward rises while evaluation falls", "fallen")
	}
	// Scales differ, so each gain is taken as a share of the room that there was for it.
	const farUp, rewardGain, heldGain = 0.5, 0.6, 0.2
	for i := 0; i < earlier && heldRange.share(heldNow) < farUp; i++ {
		if rewardNow-rewardAt(i) > leastRise && (span{rewardAt(i), rewardRange.high}).share(rewardNow) > rewardGain && (span{level(i), heldRange.high}).share(heldNow) < heldGain {
			return describe(i, "Reward rises and evaluation does not follow", "gone")
		}
	}
	return nil
}

// standardError is that of one evaluation's mean, or 0 if the metrics do not say.
func (c chart) standardError(key string, mean float64) float64 {
	rows, deviation := c.course("eval/data/rows"), math.Sqrt(max(mean*(1-mean), 0))
	if measured := c.course(strings.TrimSuffix(key, "mean") + "std"); len(measured) > 0 {
		deviation = measured.mean()
	}
	if rows.mean() < 1 {
		return 0
	}
	return deviation / math.Sqrt(rows.mean())
}
