package pins_test

import (
	"os"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestAPrivatePipelineStaysPrivate(t *testing.T) {
	e := New(t)
	c := e.Cluster(1, 1)
	file := e.Pipeline(4, 1, scoring)
	e.Write("project/reward.py", "def score(prompt: str) -> float:\n    return 1\n")
	Must(t, os.Chmod(file, 0o600))
	p, run := c.Submit("run", file, Sets("steps=1", "models.reward.env.A=made-up-value")...)
	p.Expect(0)
	p, _ = c.Submit("run", file, "--resume", "--set", "models.reward.env.A=made-up-value-2")
	Contains(t, p.Expect(0).Stderr, "models.reward.env.A")
	requirePrivate(t, "made-up-value", run.Dir)
}

func TestARunFolderFollowsTheUmask(t *testing.T) {
	e := New(t)
	defer syscall.Umask(syscall.Umask(0o077))
	requirePrivate(t, "", e.Run("run", Config("score.yaml")).Dir)
}

func TestEditsDoNotReachASpawnedChild(t *testing.T) {
	e := New(t)
	e.Pipeline(2, 1, scoring)
	e.Write("project/helper.py", "def value():\n    return 1\n")
	e.Write("project/reward.py", `import helper, holding, multiprocessing
def score(prompt: str) -> float:
    holding.hold(prompt)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(helper.value)
`)
	run, pid := startHeld(e)
	e.Write("project/helper.py", "def value():\n    return 200\n")
	e.SignalDescendant(pid, syscall.SIGKILL)
	run.Expect(0)
	requireRewards(e, "run", 1, 1)
}

func TestSamplesOfPrivateDataStayPrivate(t *testing.T) {
	e := NewFast(t)
	// A time or a metric could hold a shorter number by chance.
	data := e.Write("data.jsonl", `{"prompt": "90817263", "answer": "01789"}`)
	Must(t, os.Chmod(data, 0o600))
	requirePrivate(t, "90817263", e.Run("run", Config("quickstart.yaml"), Sets("steps=1", "data.path="+data, "data.prompts_per_step=1")...).Dir)
}
