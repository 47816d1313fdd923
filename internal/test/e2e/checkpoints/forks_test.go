package checkpoints_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

// sampled is GRPO with refills and staleness, whose evaluation samples at random.
var sampled = Sets("steps=20", "max_staleness=1", "data.prompts_per_step=8", "save_rows=true", "checkpoint={every_steps: 5, keep: 9}",
	"evaluation.every_steps=5", "evaluation.prompts=40", "evaluation.samples_per_prompt=2", "evaluation.flow.0.args.temperature=1", "evaluation.save_rows=true")

func TestAForkWithNothingChangedEndsAsItsOriginDid(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	origin := e.Run("origin", Config("grpo.yaml"), sampled...)
	before := origin.Read("metrics.jsonl")
	fork := e.Run("fork", Config("grpo.yaml"), append(sampled, "--from", "origin@10")...)
	fork.RequireWeights(origin.Weights())
	for _, name := range []string{"metrics.jsonl", "rows.jsonl", "evaluations/step-00000020.jsonl"} {
		if fork.Read(name) != origin.Read(name) || fork.Read(name) == "" {
			t.Errorf("the fork's %s differs", name)
		}
	}

	// Another is changed, ends early, and is continued by the same command once its origin is gone.
	changed := slices.Concat([]string{"run", "origin.yaml", "--from", "origin@10", "--out", "other", "--resume"}, Sets("flow.5.args.entropy_bonus=0.5"))
	e.Write("origin.yaml", origin.Read("config.yaml"))
	Contains(t, e.Head(0, append(changed, "--set", "steps=10")...).Stderr, "from step 10", "entropy_bonus: 0.04 -> 0.5")
	if origin.Read("metrics.jsonl") != before {
		t.Error("the forks have changed their origin")
	}
	want := origin.Weights()
	Must(t, os.RemoveAll(origin.Dir))
	Contains(t, e.Head(0, changed...).Stderr, "resuming grpo from step 10")
	if other := e.Folder("other"); other.Weights() == want || other.Step() != 20 || !strings.Contains(other.Read("summary.json"), `"from"`) {
		t.Errorf("the changed fork has %d steps, or its origin's weights", other.Step())
	}
}

func TestEvalGivesTheFiguresThatTheRunReported(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	run := e.Run("run", Config("grpo.yaml"), sampled...)
	for name, step := range map[string]int{"run@10": 10, "run": 20, "run/final": 20, "run@0": 0} {
		prefix := map[bool]string{true: "baseline/", false: "eval/"}[step == 0]
		want := run.Metrics()[max(step, 1)-1]
		maps.DeleteFunc(want, func(name string, _ float64) bool { return !strings.HasPrefix(name, prefix) })
		var have map[string]float64
		Must(t, json.Unmarshal([]byte(e.Head(0, "eval", name, "--json").Stdout), &have))
		if !maps.Equal(have, want) || len(want) == 0 {
			t.Errorf("%s gives %v, and the run has reported %v", name, have, want)
		}
	}
	e.RequireClean()

	Contains(t, e.Head(0, "eval", "run@15", "--out", "kept").Stdout, "eval/reward/mean ")
	const rows = "evaluations/step-00000015.jsonl"
	sum, saved := 0.0, Lines[struct{ Reward float64 }](run, rows)
	for _, row := range saved {
		sum += row.Reward
	}
	if e.Folder("kept").Read(rows) != run.Read(rows) || len(saved) != 80 || math.Abs(sum/80-run.Metrics()[14]["eval/reward/mean"]) > 1e-6 {
		t.Errorf("the evaluation has saved %d rows with a total reward of %v, or others than the run", len(saved), sum)
	}
	if _, err := os.Stat(e.Path("kept/logs/reference.0.0.log")); err == nil {
		t.Error("the evaluation has started a model that it does not need")
	}
	e.Write("test.jsonl", `{"prompt": "21", "answer": "12"}`)
	result := e.Head(0, "eval", "run", "--json", "--set", "evaluation.data.path=test.jsonl")
	Contains(t, result.Stdout+result.Stderr, `"eval/data/prompts":1,`, "evaluation.data.path", "has changed")
}

func TestEvalOutlastsItsCheckpoint(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	e.Run("run", scripted(e, ""))
	e.Write("hold-setup", "")
	p := e.StartHead("eval", "run/final/trainer", "--json")
	Await(t, "the set-up", func() bool { _, err := os.Stat(e.Path("held-setup")); return err == nil })
	Must(t, errors.Join(os.RemoveAll(e.Path("run/checkpoints")), os.Remove(e.Path("hold-setup"))))
	if result := p.Expect(0); !strings.Contains(result.Stdout, `"eval/quality/mean":4`) || strings.Contains(result.Stderr, "changed") {
		t.Errorf("it has said %+v", result)
	}
}

func TestExportCopiesAModelWithoutItsTrainingState(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	run := e.Run("run", scripted(e, "checkpoint: {best: eval/quality/mean}"))
	Contains(t, e.Head(0, "export", "run@best", "models/best").Stdout, "trainer of step 5")
	if entries, _ := os.ReadDir(e.Path("models/best")); len(entries) != 1 || e.Folder("models").Read("best/seen.json") != run.Read("best/trainer/seen.json") {
		t.Errorf("the export has %v", entries)
	}
	Contains(t, e.Head(2, "export", "run", "models/best").Stderr, "is no empty folder")
	Contains(t, e.Head(2, "export", "run", "other", "--model", "policy").Stderr, "choose from trainer")
}

func TestMistakesInNamingACheckpoint(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	file := scripted(e, "checkpoint: {every_steps: 4}")
	e.Run("run", file)
	e.Run("plain", file, "--set", "evaluation=null", "--set", "steps=1")
	e.Write("run/checkpoints/step-00000008-attempt-0/trainer/seen.json", "[9.0, 9.0]")
	for i, c := range []struct{ command, message string }{
		{"eval run@4", "has those of steps 8, 12"},
		{"eval run@best", "checkpoint.best"},
		{"eval run@newest", "a step's number, or best"},
		{"eval nowhere", "is no run folder"},
		{"eval plain", "has no evaluation"},
		{"eval run@8 --out kept", "is damaged"},
		{"export run@8 model", "is damaged"},
		{"export run@0 model", "no trained model"},
		{"run FILE --from run@8 --out damaged", "is damaged"},
		{"run FILE --from run@12 --out run --resume", "choose another --out"},
		{"run FILE --from run/final --out run --resume", "choose another --out"},
		{"run FILE --from run@12 --out plain --resume", "is no fork of run@12"},
		{"eval run --out plain", "choose another --out"},
		{"run FILE --from run@12 --out plain", "already holds a run"},
		{"run FILE --from run@12 --out fork --set steps=3", "raise `steps`"},
		{"run FILE --from run@12 --out fork --set data.path=project/held-out.jsonl", "--new-data"},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			Contains(t, e.Head(2, strings.Fields(strings.Replace(c.command, "FILE", file, 1))...).Stderr, c.message)
		})
	}
	for _, name := range []string{"model", "fork"} {
		if _, err := os.Stat(e.Path(name)); err == nil {
			t.Errorf("a command that was refused has left %s", name)
		}
	}
	if steps := savedSteps(t, e.Folder("run")); !slices.Equal(steps, []int{8, 12}) || e.Folder("run").Read("checkpoints/step-00000008-attempt-0/manifest.json") == "" {
		t.Errorf("the origin is left with %v", steps)
	}
}
