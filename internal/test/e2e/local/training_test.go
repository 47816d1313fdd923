// Package local_test tests "head run", "head check" and "head init".
package local_test

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func meanReward(lines []map[string]float64) (mean float64) {
	for _, line := range lines {
		mean += line["reward/mean"] / float64(len(lines))
	}
	return mean
}

func TestTheQuickstartLearns(t *testing.T) {
	e := NewFast(t)
	e.Head(0, "init", "demo")
	result := e.Head(0, "run", "demo/quickstart.yaml", "--out", "run")
	run := e.Folder("run")
	Contains(t, result.Stderr, "step 100/200", "reward/mean")
	Contains(t, result.Stdout, run.Weights())
	metrics := run.Metrics()
	if first, last := meanReward(metrics[:10]), meanReward(metrics[190:]); first >= 0.3 || last < 0.9 {
		t.Errorf("the reward went from %.3f to %.3f", first, last)
	}
	if run.Read("final/manifest.json") == "" {
		t.Error("final does not lead to a checkpoint")
	}
	e.RequireClean()
}

func TestTheExampleActorIsBuiltAndRun(t *testing.T) {
	e := NewFast(t)
	run := e.Run("run", Root()+"/examples/reward/pipeline.yaml", Sets("steps=3")...)
	if _, reported := run.Metrics()[2]["reward/exact"]; !reported {
		t.Errorf("the actor's own metric is missing: %v", run.Metrics()[2])
	}
	e.RequireClean()
}

func TestWeightsFollowFromTheSeedAlone(t *testing.T) {
	e := NewFast(t)
	run := func(out string, args ...string) Folder {
		return e.Run(out, Config("quickstart.yaml"), append(Sets("steps=6"), args...)...)
	}
	first := run("first")
	want := first.Weights()
	for name, args := range map[string][]string{
		"again":       nil,
		"one each":    Sets("models.policy.replicas=1", "models.reward.replicas=1"),
		"many":        Sets("models.policy.replicas=5", "models.reward.replicas=7", "models.reference.replicas=2", "models.advantage.replicas=3"),
		"two workers": {"--workers", "2"},
		"two ranks":   Sets("models.policy.ranks=2", "models.reference.collective=true", "models.reference.replicas=3"),
		"queues":      Sets("flow.0.route=queue", "flow.1.micro_batch_tokens=300", "flow.2.micro_batch_rows=50", "flow.3.route=queue"),
		"in step":     Sets("models.reference.collective=true", "models.reference.replicas=3", "flow.1.micro_batch_tokens=300"),
		"routes":      Sets("flow.0.route=stride", "flow.1.route=balance", "flow.2.route=broadcast"),
	} {
		run(name, args...).RequireWeights(want)
	}
	e.Run("from its config", first.Dir+"/config.yaml").RequireWeights(want)
	if run("other seed", Sets("seed=8")...).Weights() == want {
		t.Error("another seed gave the same weights")
	}
}

func TestTrainerLayoutsAgreeWithinRounding(t *testing.T) {
	e := NewFast(t)
	firstStep := func(out string, sets ...string) map[string]float64 {
		return e.Run(out, Config("quickstart.yaml"), Sets(append(sets, "steps=2")...)...).Metrics()[0]
	}
	want := firstStep("one", "models.trainer.replicas=1")
	for _, layout := range [][]string{{"models.trainer.replicas=2"}, {"models.trainer.replicas=3", "models.trainer.ranks=2"}} {
		got := firstStep(layout[0], layout...)
		for _, name := range []string{"trainer/grad_norm", "trainer/loss", "trainer/entropy"} {
			if want[name] == 0 || math.Abs(got[name]-want[name]) > 1e-5*math.Abs(want[name]) {
				t.Errorf("%v: %s is %v, and %v on one replica", layout, name, got[name], want[name])
			}
		}
	}
}

func TestFewerRowsThanReplicas(t *testing.T) {
	e := New(t)
	small := Sets("steps=3", "data.prompts_per_step=1", "data.samples_per_prompt=3", "models.trainer.replicas=5")
	want := e.Run("narrow", Config("quickstart.yaml"), small...).Weights()
	wide := e.Run("wide", Config("quickstart.yaml"), append(small, Sets("models.policy.replicas=5", "models.advantage.replicas=5")...)...)
	if wide.RequireWeights(want); wide.Metrics()[0]["data/rows"] != 3 {
		t.Errorf("metrics: %v", wide.Metrics()[0])
	}
}

func TestStaleWeightsAreReproducible(t *testing.T) {
	e := NewFast(t)
	stale := Sets("steps=8", "max_staleness=2", "checkpoint.every_steps=3")
	want := e.Run("straight", Config("quickstart.yaml"), stale...).Weights()
	e.Run("resumed", Config("quickstart.yaml"), append(stale, Sets("steps=5")...)...)
	e.Run("resumed", Config("quickstart.yaml"), append(stale, "--resume", "--workers", "2")...).RequireWeights(want)
	if e.Run("fresh", Config("quickstart.yaml"), Sets("steps=8")...).Weights() == want {
		t.Error("staleness made no difference")
	}

	var versions []int
	saved := e.Run("saved", Config("quickstart.yaml"), append(stale, Sets("save_rows=true", "data={path: "+Config("data/sort.jsonl")+", prompts_per_step: 1, samples_per_prompt: 2}")...)...)
	for _, row := range Lines[map[string]any](saved, "rows.jsonl") {
		versions = append(versions, int(row["weight_version"].(float64)))
	}
	if !slices.Equal(versions, []int{0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5}) {
		t.Errorf("the rows carry the versions %v", versions)
	}
}

func TestScoredRowsKeepTheirOrder(t *testing.T) {
	e := New(t)
	var data strings.Builder
	for i := range 700 {
		fmt.Fprintf(&data, `{"id": %d, "response": "so A: $%d", "answer": "#### %d"}`+"\n", i, i, i-i%3)
	}
	e.Write("answers.jsonl", data.String())
	for _, replicas := range []int{1, 7} {
		run := e.Run(fmt.Sprint("run", replicas), Config("score.yaml"), Sets("data.path=answers.jsonl", fmt.Sprint("models.reward.replicas=", replicas), "flow.0.route=stride")...)
		rows := Lines[map[string]any](run, "rows.jsonl")
		for i, row := range rows {
			if row["id"] != float64(i) || (row["reward"] == 1.0) != (i%3 == 0) || row["response"] == nil {
				t.Fatalf("row %d is %v", i, row)
			}
		}
		if len(rows) != 700 {
			t.Errorf("%d rows were saved", len(rows))
		}
	}
}

func TestExpandedRowsInheritColumnsAndGroups(t *testing.T) {
	e := New(t)
	file := e.Pipeline(130, 1, `save_rows: true
models:
  speller: {actor: $Speller, replicas: 3}
  counter: {actor: $Speller, replicas: 2}
flow:
  - {call: speller.spell, route: stride}
  - {call: counter.count}
`)
	type row struct {
		Prompt, Letter string
		Siblings       int
	}
	var want []row
	for i := range 130 {
		letters := strings.ReplaceAll(fmt.Sprint(i), "0", "")
		for _, letter := range letters {
			want = append(want, row{fmt.Sprint(i), string(letter), len(letters)})
		}
	}
	if got := Lines[row](e.Run("wide", file, append(Sets("data.prompts_per_step=50"), "--workers", "2")...), "rows.jsonl"); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	// The first of these steps has no rows left at all.
	if got := Lines[row](e.Run("narrow", file, Sets("steps=3")...), "rows.jsonl"); !slices.Equal(got, want[:2]) {
		t.Errorf("got %v", got)
	}
}

func TestRanksKnowTheirGroup(t *testing.T) {
	e := New(t)
	file := e.Pipeline(2, 2, `save_rows: true
models:
  team: {actor: $Team, replicas: 3, ranks: 2}
flow: [{call: team.call}]
`)
	type row struct {
		RankSum   int `json:"rank_sum"`
		RowSum    int `json:"row_sum"`
		WorldSize int `json:"world_size"`
		Master    string
	}
	rows := Lines[row](e.Run("replicas", file), "rows.jsonl")
	if rows[0] != (row{3, 2, 2, rows[0].Master}) || rows[0].Master == rows[1].Master || !strings.HasPrefix(rows[0].Master, "127.0.0.1:") {
		t.Errorf("each replica should be a group of two with a port of its own: %+v", rows)
	}
	run := e.Run("collective", file, append(Sets("models.team.collective=true"), "--workers", "2")...)
	if rows = Lines[row](run, "rows.jsonl"); len(rows) != 2 || rows[0] != (row{21, 4, 6, rows[1].Master}) {
		t.Errorf("all six ranks should be one group: %+v", rows)
	}
	if counted := run.Metrics()[0]["team/rows"]; counted != 2 {
		t.Errorf("metrics count %v rows; neither filler nor a second rank may count", counted)
	}
}

func TestIndependentStagesRunAtTheSameTime(t *testing.T) {
	e := New(t)
	// Each waits until the other has begun.
	e.Run("run", e.Pipeline(1, 1, `models:
  a: {actor: $Gate, config: {step: 1, reached: a, until: b}}
  b: {actor: $Gate, config: {step: 1, reached: b, until: a}}
flow: [{call: a.pass}, {call: b.pass}]
`))
}

func TestLeasesProtectInputs(t *testing.T) {
	e := New(t)
	file := e.Pipeline(40, 4, `retries: {user: 0}
models:
  maker:   {actor: $Bulk, config: {width: 4096}}
  checker: {actor: $Bulk}
flow: [{call: maker.make}, {call: checker.check}]
`)
	e.Run("retained", file, Sets("models.checker.config.retain=yes")...)
	// That it fails without the lease shows that the input is shared memory, and is reused.
	Contains(t, e.Head(1, "run", file, "--set", "models.checker.config.peek=yes").Stderr, "has been overwritten")
	Contains(t, e.Head(1, "run", file, "--set", "models.checker.config.scribble=yes").Stderr, "inputs are read-only")
	Contains(t, e.Head(1, "run", file, "--store-size", "100KiB").Stderr, "is full", "--store-size")
	e.RequireClean()
}

func TestAStoreForTwoStepsWillDoWhereNothingTrains(t *testing.T) {
	e := NewFast(t)
	// A step makes 8 MiB, and one maker is faster than the three checks of it.
	e.Run("run", e.Pipeline(48, 4, `models:
  maker:   {actor: $Bulk, config: {width: 262000}}
  checker: {actor: $Bulk}
flow: [{call: maker.make}, {call: checker.check, name: a}, {call: checker.check, name: b}, {call: checker.check, name: c}]
`), "--store-size", "20MiB")
}

func TestAStageCanNarrowItsFloats(t *testing.T) {
	e := New(t)
	e.Write("rows.jsonl", `{"response": "123", "answer": "100"}`)
	run := e.Run("run", Config("score.yaml"), Sets("data.path=rows.jsonl", "models.reward.actor=builtin:match-reward", "flow.0.cast=bf16")...)
	if got := Lines[struct{ Reward float64 }](run, "rows.jsonl")[0].Reward; math.Abs(got-171.0/512) > 1e-7 {
		t.Errorf("a third in bf16 is 171/512, not %v", got)
	}
}

func TestRetentionKeepsTheNewestCheckpoints(t *testing.T) {
	e := New(t)
	e.Head(0, append([]string{"run", Config("quickstart.yaml"), "--out", "run"}, Sets("steps=5", "checkpoint={every_steps: 1, keep: 2}")...)...)
	manifests, _ := filepath.Glob(e.Path("run", "checkpoints", "*", "manifest.json"))
	if folders, _ := filepath.Glob(e.Path("run", "checkpoints", "*")); len(folders) != 2 || len(manifests) != 2 {
		t.Fatalf("the run left %v, with the manifests %v", folders, manifests)
	}
	Contains(t, strings.Join(manifests, " "), "step-00000004", "step-00000005")
}
