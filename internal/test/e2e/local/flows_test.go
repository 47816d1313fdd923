package local_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestMicroBatchesKeepToTheirBudgets(t *testing.T) {
	e := New(t)
	file := e.Pipeline(120, 120, `save_rows: true
models: {m: {actor: $Countdown, replicas: 3}}
flow: [{call: m.measure, route: queue, micro_batch_rows: 7, micro_batch_tokens: 15}]`)
	sizes := make(map[[2]int]bool)
	for _, row := range Lines[struct {
		Rows  int `json:"call_rows"`
		Bytes int `json:"call_bytes"`
	}](e.Run("run", file), "rows.jsonl") {
		if sizes[[2]int{row.Rows, row.Bytes}] = true; row.Rows > 7 || row.Bytes > 15 {
			t.Fatalf("a call had %+v", row)
		}
	}
	if !sizes[[2]int{7, 14}] || !sizes[[2]int{5, 15}] {
		t.Errorf("the calls do not fill their budgets: %v", sizes)
	}
}

func TestAStageBeginsOnAMicroBatchWhileAnotherIsAwaited(t *testing.T) {
	e := New(t)
	// The call for the first row never ends, so only the other row can bring about the failure.
	file := e.Pipeline(2, 2, `retries: {user: 0}
models:
  first:  {actor: $Misfit, replicas: 2, config: {act: hang, prompt: "0"}}
  second: {actor: $Misfit, config: {act: error, prompt: "1"}}
flow:
  - {call: first.grade, route: queue, outputs: {reward: first}}
  - {call: second.regrade, inputs: {earlier: first}, micro_batch_rows: 1}`)
	Contains(t, e.Head(1, "run", file, "--out", "run").Stderr, "second.regrade of step 1 on a row from data record 2")
}

func TestEachRowTakesItsOwnNumberOfTurns(t *testing.T) {
	e := New(t)
	file := e.Pipeline(1, 4, `save_rows: true
models: {m: {actor: $Countdown, replicas: 2}}
flow:
  - {repeat: [{call: m.bite, micro_batch_rows: 1}], until: done, max_turns: 3}`)
	e.Write("project/prompts.jsonl", `{"prompt": "abc"}`+"\n"+`{"prompt": "d"}`+"\n"+`{"prompt": "efghi"}`+"\n"+`{"prompt": "jk"}`)
	run := e.Run("run", file)
	type row struct {
		Prompt, Trail string
		Done          bool
	}
	want := []row{{"", "0:a 1:b 2:c ", true}, {"", "0:d ", true}, {"hi", "0:e 1:f 2:g ", false}, {"", "0:j 1:k ", true}}
	if got := Lines[row](run, "rows.jsonl"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if m := run.Metrics()[0]; m["turns/mean"] != 2.25 || m["turn/mean"] != 1.25 || m["turns/unfinished"] != 0.25 || m["done/mean"] != 0.75 {
		t.Errorf("the metrics should be of each row's last turn: %v", m)
	}
}

func TestDroppedGroupsAreRefilledUntilTheDataEnds(t *testing.T) {
	e := New(t)
	file := e.Pipeline(1, 2, `save_rows: true
models: {m: {actor: $Speller, replicas: 2}}
flow: [{call: m.spell, refill_rounds: 2}]`)
	// Spell leaves no row of a 0.
	var data strings.Builder
	for _, prompt := range "a0b" + "c000" + "de" + "0f" {
		fmt.Fprintf(&data, "{\"prompt\": \"%c\"}\n", prompt)
	}
	e.Write("project/prompts.jsonl", data.String())
	run := e.Run("run", file)
	var steps, letters []string
	for _, m := range run.Metrics() {
		steps = append(steps, fmt.Sprint(m["data/prompts"], m["data/refills"], m["data/dropped_prompts"]))
	}
	for _, row := range Lines[struct{ Letter string }](run, "rows.jsonl") {
		letters = append(letters, row.Letter)
	}
	if want := []string{"3 1 1", "4 2 3", "2 0 0", "2 0 1"}; !slices.Equal(steps, want) || strings.Join(letters, "") != "abcdef" {
		t.Errorf("the steps drew, refilled and dropped %q, not %q, and kept %q", steps, want, letters)
	}
}

func TestARewardThatHangsOnOneRowCostsOnlyThatRow(t *testing.T) {
	const body = `save_rows: true
models: {reward: {actor: $Misfit, config: {act: hang, prompt: "5"}}}
flow: [{call: reward.grade, deadline: 2s, on_deadline: %s}]`
	for policy, want := range map[string][]float64{"default, defaults: {reward: -1}": {1, 1, 1, 1, 1, -1}, "drop": {1, 1, 1, 1, 1}, "fail": nil} {
		t.Run(policy[:4], func(t *testing.T) {
			t.Parallel()
			e := NewFast(t)
			file := e.Pipeline(6, 3, fmt.Sprintf(body, policy))
			if want == nil {
				Contains(t, e.Head(1, "run", file, "--out", "run").Stderr, "hung while running reward.grade of step 2 on a row from data record 6", "on_deadline: fail")
				return
			}
			Contains(t, e.Head(0, "run", file, "--out", "run").Stderr, "has no answer for a row from data record 6")
			run := e.Folder("run")
			var rewards []float64
			for _, row := range Lines[struct{ Reward float64 }](run, "rows.jsonl") {
				rewards = append(rewards, row.Reward)
			}
			m := run.Metrics()[1]
			if !slices.Equal(rewards, want) || m["reward.grade/missed_deadlines"] != 1 || m["reward.grade/timed_out_rows"] != 1 || m["reward/min"] != slices.Min(want) {
				t.Errorf("the rewards are %v, with the metrics %v", rewards, m)
			}
		})
	}
}

func TestEvaluationLeavesTrainingAlone(t *testing.T) {
	e := NewFast(t)
	heldOut := e.Write("held-out.csv", "prompt,answer,data_source\n31,13,short\n21,12,short\n4321,1234,<b>long</b>\n")
	flags := Sets("steps=5", "max_staleness=1")
	evaluation := Sets("evaluation={every_steps: 2, at_start: true, samples_per_prompt: 4, data: {path: " + heldOut + "}, flow: [" +
		"{call: policy.generate, args: {temperature: 0.5}}, {call: reward.score}, {call: trainer.log_probs, outputs: {log_probs: again}}]}")
	plain, evaluated := e.Run("plain", Config("quickstart.yaml"), flags...), e.Run("evaluated", Config("quickstart.yaml"), append(flags, evaluation...)...)
	evaluated.RequireWeights(plain.Weights())

	var steps []int
	for i, m := range evaluated.Metrics() {
		if _, has := m["eval/reward/mean"]; has {
			steps = append(steps, i+1)
			if whole := (2*m["eval/short/reward/mean"] + m["eval/<b>long</b>/reward/mean"]) / 3; m["eval/short/rows"] != 8 || fmt.Sprintf("%.6f", whole) != fmt.Sprintf("%.6f", m["eval/reward/mean"]) {
				t.Errorf("the sources do not add up in %v", m)
			}
		}
		if _, has := m["baseline/reward/best"]; has != (i == 0) {
			t.Errorf("step %d has the baseline: %t", i+1, has)
		}
		maps.DeleteFunc(m, func(name string, _ float64) bool {
			return strings.HasPrefix(name, "eval/") || strings.HasPrefix(name, "baseline/")
		})
		if !maps.Equal(m, plain.Metrics()[i]) {
			t.Errorf("the training metrics of step %d have changed", i+1)
		}
	}
	if !slices.Equal(steps, []int{2, 4, 5}) {
		t.Errorf("evaluated after the steps %v", steps)
	}
}

func TestEpochsEndTheRun(t *testing.T) {
	e := New(t)
	run := e.Run("run", e.Pipeline(5, 4, "models: {m: {actor: $Countdown}}\nflow: [{call: m.measure}]"), Sets("data.epochs=2", "steps=100")...)
	if m := run.Metrics(); len(m) != 3 || m[2]["data/prompts"] != 2 || m[2]["data/epochs"] != 2 {
		t.Errorf("got %v", m)
	}
}
