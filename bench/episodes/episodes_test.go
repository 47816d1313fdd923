// Package episodes_test measures what the endpoint adds to a request, and how well many episodes overlap. Run it with `make bench-episodes`.
package episodes_test

import (
	"fmt"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

// The whole round trip counts, with the client and one token of the built-in model.
func BenchmarkRequest(b *testing.B) {
	for name, place := range map[string]string{"one node": "a", "two nodes": "b"} {
		b.Run(name, func(b *testing.B) {
			c := NewFast(b).Cluster(1, 0)
			c.AddWorker("--label", "place=a")
			c.AddWorker("--label", "place=b")
			c.AwaitHealthy()
			client, run := c.Submit("run", c.Pipeline(1, 1, fmt.Sprintf(`steps: 1
models:
  agent: {actor: $Talker, on: {place: a}}
  policy: {actor: "builtin:tiny-lm", on: {place: %s}}
flow: [{call: agent.hurry, uses: policy, args: {max_new_tokens: 1, max_requests: 2000}}]`, place)))
			client.Expect(0)
			took := run.Metrics()[0]["agent/milliseconds"]
			if b.ReportMetric(took, "ms/request"); took >= 1 {
				b.Errorf("a request takes %.2f ms", took)
			}
		})
	}
}

// The tool is simulated: it sleeps for a log-normal time, and the reward is all that an episode has slept.
const sleeper = `import asyncio
import callboard


class Sleeper:
    def reset(self, **row):
        self.random, self.slept = callboard.row_rng(0), 0.0

    async def wait(self, text: str) -> str:
        """Takes its time.

        Args:
            text: Anything.
        """
        seconds = min(self.random.lognormal(-1, 1), 8)
        self.slept += seconds
        await asyncio.sleep(seconds)
        return "0"

    def get_reward(self) -> float:
        return self.slept
`

func BenchmarkAThousandEpisodes(b *testing.B) {
	e := NewFast(b)
	e.Write("project/sleeper.py", sleeper)
	// With an alphabet of one character, about every second reply calls the tool.
	file := e.Pipeline(1, 1, `steps: 1
models:
  agent: {actor: "python:callboard.agents:ToolAgent", config: {environment: "sleeper.py:Sleeper", max_turns: 8}}
  policy: {actor: "builtin:tiny-lm", config: {alphabet: "0", max_response_tokens: 64}}
flow: [{call: agent.run, uses: policy, args: {max_new_tokens: 2}}]`)
	run := e.Run("run", file, Sets("data.samples_per_prompt=1000")...)
	type timing struct {
		Stages map[string]struct{ Seconds float64 }
	}
	took, metrics := Lines[timing](run, "timings.jsonl")[0].Stages["agent.run"].Seconds, run.Metrics()[0]
	b.ReportMetric(took, "s/stage")
	b.ReportMetric(metrics["reward/max"], "s/slowest")
	b.ReportMetric(1000*metrics["reward/mean"], "s/all")
	if b.ReportMetric(1000*metrics["episodes/requests"], "requests"); took > 1.1*metrics["reward/max"] {
		b.Errorf("the episodes took %.2f s, and the slowest has slept for %.2f s", took, metrics["reward/max"])
	}
}
