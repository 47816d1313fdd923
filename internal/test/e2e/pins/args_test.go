package pins_test

import (
	"os"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

// projectWithRule has an actor that calls what an arg names, in a file outside the project's folder.
func projectWithRule(e *Env) (file string) {
	e.Write("project/holding.py", holding)
	e.Write("project/reward.py", `import callboard, functools, holding
from callboard._loading import find
@functools.cache
def load(reference):
    path, _, name = reference.removeprefix("python:").rpartition(":")
    return find(callboard.locate(path), name)
class Reward(callboard.Actor):
    @callboard.method(outputs=["reward"])
    def score(self, prompt: list[str], *, rule: str) -> list[float]:
        holding.hold(prompt[0])
        return [load(rule)()]
`)
	writeRule(e, "1")
	return e.Pipeline(4, 1, `save_rows: true
models: {reward: {actor: "python:reward.py:Reward"}}
flow: [{call: reward.score, args: {rule: "python:../rules/rule.py:value"}}]
`)
}

func writeRule(e *Env, n string) {
	e.Write("rules/beside.py", "N = "+n)
	e.Write("rules/rule.py", "import beside\ndef value():\n    return 10 * beside.N + "+n)
}

func TestAFileThatAnArgNamesIsPinned(t *testing.T) {
	e := NewFast(t)
	file := projectWithRule(e)
	run, pid := startHeld(e, Sets("steps=3")...)
	writeRule(e, "2")
	e.SignalDescendant(pid, syscall.SIGKILL)
	run.Expect(0)
	resumed := e.Head(0, "run", file, "--out", "run", "--resume", "--set", "flow.0.args.rule=python:rules/rule.py:value")
	Contains(t, resumed.Stderr, "changed code", "rules/rule.py", "rules/beside.py")
	requireRewards(e, "run", 11, 11, 11, 22)
}

func TestAFileThatAnArgNamesIsShipped(t *testing.T) {
	e := NewFast(t)
	c := e.Cluster(1, 1)
	file := projectWithRule(e)
	e.Write("project/held", "")
	gate := e.Gate("first", 1, 1)
	p, _ := c.Submit("run", file, append(gate.Flags, Sets("flow.0={call: gate.pass}", "flow.1={call: reward.score, args: {rule: 'python:rules/rule.py:value'}}")...)...)
	gate.Await()
	Must(t, os.RemoveAll(e.Path("rules")))
	gate.Open()
	p.Expect(0)
	requireRewards(e, "run", 11, 11, 11, 11)
}
