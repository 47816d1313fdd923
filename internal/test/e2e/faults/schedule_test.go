package faults_test

import (
	"fmt"
	"math"
	"slices"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func learningRates(run Folder) (rates []float64) {
	for _, step := range run.Metrics() {
		rates = append(rates, step["trainer/learning_rate"])
	}
	return rates
}

func TestAScheduleIsTheSameAcrossResumes(t *testing.T) {
	e := NewFast(t)
	// Refills use the data up in fewer than the 32 steps that it would last without them.
	sets := Sets("steps=null", "data.prompts_per_step=128", "data.samples_per_prompt=2", "max_staleness=1", "models.reference=null",
		"models.trainer.config={schedule: cosine, warmup_steps: 2}", "models.filter.actor=builtin:filter",
		"flow.1={call: reward.score}", "flow.2={call: filter.varied, refill_rounds: 1}")
	straight := e.Run("straight", quickstart.file, sets...)
	if steps := straight.Step(); steps < 12 || steps > 24 {
		t.Fatalf("%d steps prove nothing", steps)
	}
	for _, step := range []int{3, 8} {
		gate := e.Gate(fmt.Sprint(step), 5, step)
		p := e.StartHead(slices.Concat([]string{"run", quickstart.file, "--out", "run", "--resume"}, sets, gate.Flags)...)
		gate.Await()
		p.Signal(syscall.SIGTERM)
		p.AwaitLog("stopping")
		gate.Open()
		p.Expect(1)
	}
	run := e.Run("run", quickstart.file, append(sets, "--resume")...)
	if run.RequireWeights(straight.Weights()); !slices.Equal(learningRates(run), learningRates(straight)) || len(run.Events("resumed")) != 2 {
		t.Errorf("after %d resumes the rates are\n%v, not\n%v", len(run.Events("resumed")), learningRates(run), learningRates(straight))
	}
}

func TestAScheduleFollowsALongerRun(t *testing.T) {
	e := NewFast(t)
	for _, steps := range []string{"steps=2", "steps=4"} {
		e.Run("run", quickstart.file, append(Sets(steps, "models.trainer.config.schedule=linear"), "--resume")...)
	}
	near := func(a, b float64) bool { return math.Abs(a-b) < 1e-9 }
	if got, want := learningRates(e.Folder("run")), []float64{0.01, 0.005, 0.005, 0.0025}; !slices.EqualFunc(got, want, near) {
		t.Errorf("the rates are %v, not %v", got, want)
	}
}
