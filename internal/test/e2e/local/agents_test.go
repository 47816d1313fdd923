package local_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

var inGroups = Sets("data.samples_per_prompt=4")

type episodeRow struct {
	Seen            [][2]string
	Response        string
	Messages        []struct{ Role, Content string }
	PromptTokens    []int     `json:"prompt_tokens"`
	ResponseTokens  []int     `json:"response_tokens"`
	LogProbs        []float32 `json:"log_probs"`
	Rescored        []float32
	LossMask        []bool `json:"loss_mask"`
	SequenceLengths []int  `json:"sequence_lengths"`
}

// trained returns each run of unmasked tokens with the text before it in its sequence, as the agent notes them.
func (r episodeRow) trained() (runs [][2]string) {
	text := func(tokens []int) (digits string) {
		for _, token := range tokens {
			digits += strings.TrimPrefix(fmt.Sprint(token), "10") // the end token
		}
		return digits
	}
	prompts, responses, mask := r.PromptTokens, r.ResponseTokens, r.LossMask
	for lengths := range slices.Chunk(r.SequenceLengths, 2) {
		for start, end := 0, 1; start < lengths[1]; end++ {
			if end == lengths[1] || mask[end] != mask[start] {
				if mask[start] {
					runs = append(runs, [2]string{text(prompts[:lengths[0]]) + text(responses[:start]), text(responses[start:end])})
				}
				start = end
			}
		}
		prompts, responses, mask = prompts[lengths[0]:], responses[lengths[1]:], mask[lengths[1]:]
	}
	slices.SortFunc(runs, func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
	return runs
}

func TestEachSampledTokenIsTrainedOnceInItsOwnContext(t *testing.T) {
	for style, sequences := range map[string]float64{"append": 1, "rewrite": 2, "parallel": 3, "delegate": 2} {
		t.Run(style, func(t *testing.T) {
			t.Parallel()
			e := New(t)
			run := e.Run("run", e.Agents("{style: "+style+"}"), slices.Concat(inGroups, Sets("steps=2", "save_rows=true",
				"flow.3={call: trainer.train, args: {clip: 0.000001}}", "flow.2={call: trainer.log_probs, outputs: {log_probs: rescored}}"))...)
			rows := Lines[episodeRow](run, "rows.jsonl")
			for _, row := range rows {
				if got := row.trained(); !slices.Equal(got, row.Seen) {
					t.Fatalf("the agent has seen %q, and %q is trained", row.Seen, got)
				}
				for i, counts := range row.LossMask {
					if counts && row.LogProbs[i] != row.Rescored[i] {
						t.Fatalf("token %d was sampled at %v, and the trainer gives it %v", i, row.LogProbs[i], row.Rescored[i])
					}
				}
				if last := row.Messages[len(row.Messages)-1]; last.Role != "assistant" || last.Content != row.Response {
					t.Fatalf("the response %q does not end the messages %v", row.Response, row.Messages)
				}
			}
			for _, m := range run.Metrics() {
				if len(rows) != 32 || m["episodes/sequences"] != sequences || m["trainer/clip_fraction"] != 0 || m["trainer/grad_norm"] == 0 {
					t.Errorf("%d rows, and the metrics %v", len(rows), m)
				}
			}
		})
	}
}

func TestAnAgentLearnsTheSameOnAnyNumberOfReplicas(t *testing.T) {
	e := New(t)
	file, flags := e.Agents("{}"), slices.Concat(inGroups, Sets("steps=60", "max_staleness=1"))
	run := e.Run("run", file, flags...)
	if m := run.Metrics(); m[0]["reward/mean"] > 0.7 || m[59]["reward/mean"] < 0.85 {
		t.Errorf("the reward went from %v to %v", m[0]["reward/mean"], m[59]["reward/mean"])
	}
	e.Run("other", file, append(flags, Sets("models.agent.replicas=1", "models.policy.replicas=3")...)...).RequireWeights(run.Weights())
}

func TestAnEpisodeThatFailsIsCleanedUpAndGivenUpAsTheStageSays(t *testing.T) {
	for name, c := range map[string]struct {
		act    string
		sets   []string
		metric string
		rows   int
	}{
		"error, drop":       {"error", []string{"flow.0.on_error=drop"}, "failed_rows", 12},
		"error, default":    {"error", []string{"flow.0.on_error=default", "flow.1.call=advantage.reinforce_pp_baseline", "flow.0.defaults={reward: -1, seen: []}"}, "failed_rows", 16},
		"deadline, default": {"hang", []string{"flow.0.deadline=3s", "flow.0.on_deadline=default", "flow.0.defaults={reward: -1, seen: []}"}, "timed_out_rows", 16},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := NewFast(t)
			sandboxes := t.TempDir()
			file := e.Agents(fmt.Sprintf(`{misfit: "2", act: %s, sandboxes: %q}`, c.act, sandboxes))
			run := e.Run("run", file, slices.Concat(inGroups, Sets("steps=1", "save_rows=true", "retries.user=0"), Sets(c.sets...))...)
			if m, rows := run.Metrics()[0], Lines[episodeRow](run, "rows.jsonl"); m["agent.run/"+c.metric] == 0 || len(rows) != c.rows || m["trainer/grad_norm"] == 0 {
				t.Errorf("%d rows, and the metrics %v", len(rows), m)
			}
			if open, _ := os.ReadDir(sandboxes); len(open) > 0 || len(run.Events("restart")) > 0 {
				t.Errorf("%v are left open, after the events %+v", open, run.Events())
			}
		})
	}
}

func TestWhatAPolicyCannotReadFailsTheRunThoughTheAgentSwallowsErrors(t *testing.T) {
	e := NewFast(t)
	file := e.Agents("{}")
	e.Write("project/prompts.jsonl", `{"prompt": "x"}`)
	result := e.Head(1, slices.Concat([]string{"run", file, "--out", "run"}, inGroups, Sets("retries.user=0"))...)
	Contains(t, result.Stderr, "policy could not answer its request", "which the alphabet")
}

func TestAnAgentThatGetsNoAnswerIsPointedOut(t *testing.T) {
	e := NewFast(t)
	run := e.Run("run", e.Agents("{}"), slices.Concat(inGroups, Sets("steps=1", "flow.0.args.max_episode_tokens=1"))...)
	if warnings := run.Events("warning"); len(warnings) != 1 || !strings.Contains(warnings[0].Message, "policy has answered no request of agent.run") || run.Metrics()[0]["episodes/refused_requests"] == 0 {
		t.Errorf("the warnings are %+v, with the metrics %v", warnings, run.Metrics())
	}
}
