// Package overlap_test measures what overlap and the queue gain, with simulated actors that sleep. Run it with `make bench-overlap`.
package overlap_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

const flow = `version: 1
data: {path: rows.jsonl, prompts_per_step: %[2]d, shuffle: false}
models:
  policy:  {actor: %[1]q, replicas: 4, weights_from: trainer}
  trainer: {actor: %[1]q, trains: true}
flow: [{call: policy.sample}, {call: trainer.train}]
`

// timeSteps runs a step for each list of rows' costs, and returns the seconds from the end of the first to that of the last.
func timeSteps(b *testing.B, steps [][]float64, sets ...string) (seconds float64) {
	b.Helper()
	e := NewFast(b)
	var data strings.Builder
	for _, cost := range slices.Concat(steps...) {
		fmt.Fprintf(&data, "{\"seconds\": %f}\n", cost)
	}
	e.Write("rows.jsonl", data.String())
	run := e.Run("run", e.Write("flow.yaml", fmt.Sprintf(flow, e.TestActor("Sleeper"), len(steps[0]))), Sets(sets...)...)
	for _, step := range Lines[struct{ Seconds float64 }](run, "timings.jsonl")[1:] {
		seconds += step.Seconds
	}
	return seconds
}

func BenchmarkOverlap(b *testing.B) {
	steps := slices.Repeat([][]float64{slices.Repeat([]float64{0.025}, 32)}, 31) // 200 ms on each replica
	inTurn := timeSteps(b, steps, "flow.1.args.for=200ms")
	overlapped := timeSteps(b, steps, "flow.1.args.for=200ms", "max_staleness=1")
	b.ReportMetric(1000*inTurn/30, "ms/step-in-turn")
	b.ReportMetric(1000*overlapped/30, "ms/step-overlapped")
	if b.ReportMetric(inTurn/overlapped, "times-as-fast"); inTurn/overlapped < 1.8 {
		b.Errorf("max_staleness: 1 is %.2f times as fast as 0, and should be 1.8", inTurn/overlapped)
	}
}

func BenchmarkLongTail(b *testing.B) {
	const slowerBy, median, sigma = 3, 0.005, 1.0
	random, steps, ideal := rand.New(rand.NewPCG(1, 2)), make([][]float64, 9), 0.0
	for step := range steps {
		total := 0.0
		for range 512 {
			cost := median * math.Exp(sigma*random.NormFloat64())
			steps[step], total = append(steps[step], cost), total+cost
		}
		if step > 0 { // no schedule beats all replicas finishing together
			ideal += max(total/(3+1.0/slowerBy), slices.Max(steps[step]))
		}
	}
	for _, route := range []string{"split", "queue"} {
		ratio := timeSteps(b, steps, "flow.0.route="+route, fmt.Sprint("models.policy.config.first_slower_by=", slowerBy)) / ideal
		if b.ReportMetric(ratio, route+"/ideal"); route == "queue" && ratio > 1.15 {
			b.Errorf("the queue takes %.2f times the ideal schedule, and should take 1.15", ratio)
		}
	}
}
