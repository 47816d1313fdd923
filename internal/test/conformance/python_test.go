package conformance

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/callboard/callboard/internal/test/harness"
)

const rewardActor = "models.reward.actor=python:"

var score, rewards = harness.Config("score.yaml"), testdata("rewards.py")

func TestPlainFunctionsScore(t *testing.T) {
	e := harness.NewFast(t)
	for _, style := range []string{"columns", "verl", "trl"} {
		run := e.Run(style, score, "--set", rewardActor+rewards+":"+style)
		equal(t, style, series(run, "rows.jsonl", "reward"), []float64{1, 0, 1, 0, 0, 1, 0, 0})
	}
	mentions(t, logsOf(e.Folder("columns"), "reward"), "scoring 84\n", "scoring 0.75\n")
	mentions(t, e.Folder("verl").Read("metrics.jsonl"), `"reward/length"`)
}

func TestAFunctionInAModuleReadsMappedColumns(t *testing.T) {
	overrides := harness.Sets(rewardActor+"rewards:verl", "models.reward.env.PYTHONPATH="+testdata(""), "flow.0.inputs.answer=response")
	equal(t, "rewards", series(harness.NewFast(t).Run("out", score, overrides...), "rows.jsonl", "reward"), []float64{1, 1, 1, 1, 1, 1, 1, 1})
}

func TestAFileImportsItsNeighboursAndItsPackage(t *testing.T) {
	e := harness.NewFast(t)
	e.Write("kit/__init__.py", "")
	e.Write("kit/rates.py", "BONUS = 2\n")
	e.Write("kit/base.py", "BASE = 1\n")
	e.Write("kit/random.py", "import base\nfrom .rates import BONUS\n\ndef f(response): return base.BASE + BONUS\n")
	equal(t, "reward", series(e.Run("out", score, "--set", rewardActor+"kit/random.py:f"), "metrics.jsonl", "reward/mean"), []float64{3})
}

func TestAClusterRunsTheShippedFile(t *testing.T) {
	c := harness.NewFast(t).Cluster(1, 1)
	c.Write("code/rates.py", "BONUS = 2\n")
	c.Write("code/my.py", "import rates\n\ndef f(response):\n    print(rates.__file__)\n    return rates.BONUS\n")
	client, run := c.Submit("out", score, "--set", rewardActor+"code/my.py:f")
	client.Expect(0)
	equal(t, "reward", series(run, "metrics.jsonl", "reward/mean"), []float64{2})
	mentions(t, logsOf(run, "reward"), "/bundles/")
}

func TestGlobalRandomnessRepeats(t *testing.T) {
	e := harness.NewFast(t)
	e.Write("noisy.py", "import random, numpy\n\ndef f(response): return random.random() + numpy.random.rand() + hash(response) % 2\n")
	noise := func(out, seed string) []float64 {
		return series(e.Run(out, score, harness.Sets(rewardActor+"noisy.py:f", "seed="+seed)...), "rows.jsonl", "reward")
	}
	first := noise("first", "1")
	equal(t, "a second run", noise("second", "1"), first)
	if all := slices.Concat(first, noise("other", "2")); len(slices.Compact(slices.Sorted(slices.Values(all)))) != 16 {
		t.Errorf("replicas or seeds share numbers: %v", all)
	}
}

func TestAnExceptionReachesTheUser(t *testing.T) {
	told := failure(harness.NewFast(t), 1, score, rewardActor+rewards+":broken", "models.reward.replicas=1")
	mentions(t, told, "reward", "replica 0", "rows", "ValueError: could not convert string to float",
		"Traceback (most recent call last)", `rewards.py", line`, "in broken", "in parse", "in the row with response='50 / 4")
}

func TestWhatIsMissingSaysHowToFixIt(t *testing.T) {
	e := harness.NewFast(t)
	e.Start(harness.Python(), "-m", "venv", "--without-pip", "bare").Expect(0)
	e.Write("needy.py", "import absent_package\n")
	e.Write("typo.py", "\ndef f(:\n")
	e.Write("json.py", "def f(respnse): ...\n")
	for _, c := range []struct {
		actor, override string
		want            []string
	}{
		{rewards + ":verl", "python=python-that-is-not-there", []string{`interpreter "python-that-is-not-there"`, "CALLBOARD_PYTHON"}},
		{rewards + ":verl", "python=bare/bin/python", []string{"No module named 'numpy'", "bare/bin/python -m pip install numpy"}},
		{rewards + ":verl", "config.x=1", []string{`unknown key "x"`}},
		{rewards + ":colums", "", []string{`did you mean "columns"?`}},
		{"needy.py:f", "", []string{"-m pip install absent_package", `needy.py", line 1`}},
		{"absent.py:f", "", []string{"absent.py"}},
		{"absent.module:f", "", []string{"there is no module absent.module", "install it"}},
		{"typo.py:f", "", []string{"SyntaxError", "line 2"}},
		{"json.py:f", "", []string{"respnse", `did you mean "response"?`}},
	} {
		args := []string{"check", score, "--set", rewardActor + c.actor}
		if c.override != "" {
			args = append(args, "--set", "models.reward."+c.override)
		}
		mentions(t, e.Head(2, args...).Stderr, c.want...)
	}
}

func TestTheExampleLearnsTheSameOnAnyReplicas(t *testing.T) {
	e, example := harness.NewFast(t), filepath.Join(harness.Root(), "examples/python/pipeline.yaml")
	first := e.Run("first", example)
	if means := series(first, "metrics.jsonl", "reward/mean"); means[0] > 0.3 || means[len(means)-1] < 0.9 {
		t.Errorf("the reward went from %v to %v", means[0], means[len(means)-1])
	}
	others := append(harness.Sets("models.policy.replicas=3", "models.reward.replicas=1"), "--workers", "2")
	e.Run("second", example, others...).RequireWeights(first.Weights())
}
