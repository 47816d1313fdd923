package conformance

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func scoreWith(ref string) []string { return []string{"--set", "models.reward.actor=python:" + ref} }

func TestPlainFunctionsScore(t *testing.T) {
	for _, style := range []string{"columns", "verl", "trl"} {
		t.Run(style, func(t *testing.T) {
			r := runPipeline(t, 0, "configs/score.yaml", scoreWith("internal/conformance/testdata/rewards.py:"+style)...)
			equal(t, "rewards", r.series("rows.jsonl", "reward"), []float64{1, 0, 1, 0, 0, 1, 0, 0})
			switch style {
			case "columns":
				mentions(t, r.read("logs/reward*"), "scoring 84\n", "scoring 0.75\n")
			case "verl":
				mentions(t, r.read("metrics.jsonl"), `"reward/length"`)
			}
		})
	}
}

func TestAFunctionInAModuleReadsMappedColumns(t *testing.T) {
	r := runPipeline(t, 0, "configs/score.yaml", append(scoreWith("rewards:verl"),
		"--set", "models.reward.env.PYTHONPATH="+testdata(""), "--set", "flow.0.inputs.answer=response")...)
	equal(t, "rewards", r.series("rows.jsonl", "reward"), []float64{1, 1, 1, 1, 1, 1, 1, 1})
}

func TestAnExceptionReachesTheUser(t *testing.T) {
	r := runPipeline(t, 1, "configs/score.yaml", append(scoreWith(testdata("rewards.py:broken")), "--set", "models.reward.replicas=1")...)
	mentions(t, r.output, "reward", "replica 0", "rows", "ValueError: could not convert string to float",
		"Traceback (most recent call last)", `rewards.py", line`, "in broken", "in parse", "in the row with response='50 / 4")
}

func TestWhatIsMissingSaysHowToFixIt(t *testing.T) {
	dir := t.TempDir()
	write := func(name, content string) string {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	must(exec.Command(os.Getenv("CALLBOARD_PYTHON"), "-m", "venv", "--without-pip", filepath.Join(dir, "bare")).Output())
	under := func(python string) []string {
		return append(scoreWith(testdata("rewards.py:verl")), "--set", "models.reward.python="+python)
	}
	for name, c := range map[string]struct{ flags, want []string }{
		"interpreter": {under("python-that-is-not-there"), []string{`interpreter "python-that-is-not-there"`, "CALLBOARD_PYTHON"}},
		"numpy":       {under(filepath.Join(dir, "bare/bin/python")), []string{"No module named 'numpy'", "bare/bin/python -m pip install numpy"}},
		"package":     {scoreWith(write("needy.py", "import absent_package\n") + ":f"), []string{"-m pip install absent_package", `needy.py", line 1`}},
		"file":        {scoreWith(filepath.Join(dir, "absent.py:f")), []string{"absent.py"}},
		"module":      {scoreWith("absent.module:f"), []string{"there is no module absent.module", "install it"}},
		"function":    {scoreWith(testdata("rewards.py:colums")), []string{`did you mean "columns"?`}},
		"syntax":      {scoreWith(write("typo.py", "\ndef f(:\n") + ":f"), []string{"SyntaxError", "line 2"}},
		"column":      {scoreWith(write("json.py", "def f(respnse): ...\n") + ":f"), []string{"respnse", `did you mean "response"?`}},
		"config":      {append(scoreWith(testdata("rewards.py:verl")), "--set", "models.reward.config.x=1"), []string{`unknown key "x"`}},
	} {
		t.Run(name, func(t *testing.T) {
			r := runHead(t, append([]string{"check", "configs/score.yaml"}, c.flags...)...)
			equal(t, "exit code", r.code, 2)
			mentions(t, r.output, c.want...)
		})
	}
}

func TestTheExampleLearnsTheSameOnAnyReplicas(t *testing.T) {
	const example = "examples/python/pipeline.yaml"
	first := runPipeline(t, 0, example)
	if rewards := first.series("metrics.jsonl", "reward/mean"); rewards[0] > 0.3 || rewards[len(rewards)-1] < 0.9 {
		t.Errorf("the reward went from %v to %v", rewards[0], rewards[len(rewards)-1])
	}
	second := runPipeline(t, 0, example, "--workers", "2", "--set", "models.policy.replicas=3", "--set", "models.reward.replicas=1")
	equal(t, "digest", second.digest(), first.digest())
}
