// Package pins_test tests that a run keeps to the code, data and model that it began with, and that its files stay private.
package pins_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

const scoring = `save_rows: true
models: {reward: {actor: "python:reward.py:score"}}
flow: [{call: reward.score}]
`

func read(e *Env, name string) string {
	text, _ := os.ReadFile(e.Path(name))
	return string(text)
}

func rewards(run Folder) (values []float64) {
	for _, row := range Lines[struct{ Reward float64 }](run, "rows.jsonl") {
		values = append(values, row.Reward)
	}
	return values
}

func requireRewards(e *Env, run string, want ...float64) {
	e.T.Helper()
	if got := rewards(e.Folder(run)); !slices.Equal(got, want) {
		e.T.Errorf("the rewards are %v, not %v", got, want)
	}
}

// holding is a reward's way to wait in its second step, until the test has made its edits and killed it.
const holding = `import os, time
def hold(prompt):
    if prompt == "1" and not os.path.exists("held"):
        with open("held", "w") as file:
            file.write(str(os.getpid()))
        time.sleep(600)
`

func startHeld(e *Env, args ...string) (run *Process, pid int) {
	e.Write("project/holding.py", holding)
	run = e.StartHead(append([]string{"run", e.Path("project", "pipeline.yaml"), "--out", "run", "--set", "data.shuffle=false"}, args...)...)
	Await(e.T, "the reward to hold", func() bool { pid, _ = strconv.Atoi(read(e, "project/held")); return pid != 0 || run.Ended() })
	if pid == 0 {
		e.T.Fatal(run.Stderr())
	}
	return run, pid
}

// Each source adds a 1 at a decimal place of its own.
const manySources = `import json, pathlib
import holding, beside, outside
from package.deep import removed
HERE = pathlib.Path(__file__).parent
SETTING = json.loads((HERE / "conf" / "settings.json").read_text())
def score(prompt: str) -> float:
    holding.hold(prompt)
    late = 10000
    if prompt == "2":
        import lazy
        late *= lazy.N
    with open("weight.txt") as file:
        weight = int(file.read())
    with open("seen.txt", "a") as file:
        file.write(prompt)
    (HERE / "last.txt").write_text(open("seen.txt").read())
    return 1 + 10 * beside.N + 100 * outside.N + 1000 * removed.N + late + 100000 * SETTING + 1000000 * weight
`

func TestEditsDoNotReachALocalRun(t *testing.T) {
	for _, actor := range []string{"python:project/reward.py:score", "python:reward:score"} {
		e := New(t)
		e.Pipeline(3, 1, scoring)
		e.Vars = append(e.Vars, "PYTHONPATH="+e.Path("library"))
		modules := []string{"project/beside.py", "library/outside.py", "project/lazy.py", "project/package/__init__.py", "project/package/deep/removed.py"}
		write := func(n string) {
			for _, module := range modules {
				e.Write(module, "N = "+n)
			}
			e.Write("project/conf/settings.json", n)
			e.Write("project/weight.txt", n)
			e.Write("project/reward.py", strings.Replace(manySources, "return 1 ", "return "+n+" ", 1))
		}
		write("1")
		e.Write("project/seen.txt", "before ")
		run, pid := startHeld(e, "--set", "models.reward.actor="+actor)
		write("2")
		Must(t, os.RemoveAll(e.Path("project", "package")))
		e.SignalDescendant(pid, syscall.SIGKILL)
		run.Expect(0)
		requireRewards(e, "run", 1111111, 1111111, 1111111)
		if seen, last := read(e, "project/seen.txt"), read(e, "project/last.txt"); seen != "before 012" || last != seen {
			t.Errorf("the actor's own files hold %q and %q", seen, last)
		}
		Contains(t, e.Folder("run").Read("logs/reward.0.0.log"), "beside.py has changed")
		e.RequireClean()
	}
}

func TestWhatALocalRunGeneratesIsNotPinned(t *testing.T) {
	e := New(t)
	file := e.Pipeline(3, 1, scoring+`setup: [{run: "echo N = 100 > made.py"}]`)
	for _, name := range []string{"made.py", "answer.txt", "moved.json", "solution.py"} {
		e.Write("project/"+name, "left by an earlier run")
	}
	e.Write("project/reward.py", `import made, os, runpy, subprocess, pathlib
def score(prompt: str) -> float:
    pathlib.Path("solution.py").write_text("N = " + prompt)
    pathlib.Path("new").write_text(prompt)
    os.replace("new", "moved.json")
    total = made.N + runpy.run_path("solution.py")["N"] + int(open("moved.json").read())
    subprocess.run(f"echo {prompt} > answer.txt", shell=True)
    return total + int(open("answer.txt").read())
`)
	e.Run("run", file, Sets("data.shuffle=false")...)
	requireRewards(e, "run", 100, 103, 106)
}

func TestARebuiltBinaryDoesNotReachALocalRun(t *testing.T) {
	e := New(t)
	e.Pipeline(3, 1, `models: {maker: {actor: "exec:./start.sh:Bulk", config: {width: 1}}, reward: {actor: "python:reward.py:score"}}
flow: [{call: maker.make}, {call: reward.score}]
`)
	e.Write("project/reward.py", "import holding\ndef score(prompt: str) -> float:\n    holding.hold(prompt)\n    return 1\n")
	script := e.Write("project/start.sh", fmt.Sprintf("#!/bin/sh\necho $$ > maker.pid\nexec %q\n", e.Binary("./internal/test/e2e/testactors")))
	Must(t, os.Chmod(script, 0o755))
	run, pid := startHeld(e)
	e.Write("project/start.sh", "#!/bin/sh\nexit 1\n")
	first := read(e, "project/maker.pid")
	maker, _ := strconv.Atoi(strings.TrimSpace(first))
	e.SignalDescendant(maker, syscall.SIGKILL)
	Await(t, "the maker to restart", func() bool { return read(e, "project/maker.pid") != first || run.Ended() })
	e.SignalDescendant(pid, syscall.SIGKILL)
	run.Expect(0)
}

func TestARestartOnOtherDataOrAnotherModelFailsTheRun(t *testing.T) {
	for _, c := range []struct{ victim, file, content, want string }{
		{"_data/", "prompts.jsonl", "{\"prompt\": \"0\"}\n{\"prompt\": \"1\"}\n{\"prompt\": \"7\"}\n", "--new-data"},
		{"reward/", "base/model.safetensors", "retrained", "is not the one that the run began with"},
	} {
		e := New(t)
		e.Pipeline(3, 1, scoring)
		e.Write("project/base/model.safetensors", "weights")
		e.Write("project/reward.py", "import holding\ndef score(prompt: str, *, model: str = '') -> float:\n    holding.hold(prompt)\n    return 1\n")
		run, held := startHeld(e, "--set", "models.reward.config.model=base")
		Must(t, os.Rename(e.Write("next", c.content), e.Path("project", c.file)))
		for _, pid := range e.Alive() {
			if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.HasPrefix(string(command), "callboard-actor\x00"+c.victim) {
				e.SignalDescendant(pid, syscall.SIGKILL)
				Await(t, "the failure", func() bool { return strings.Contains(run.Stderr(), c.want) || run.Ended() })
			}
		}
		e.SignalDescendant(held, syscall.SIGKILL)
		Contains(t, run.Expect(2).Stderr, filepath.Dir(c.file), c.want)
	}
}

func TestAResumeComparesWithItsCheckpoint(t *testing.T) {
	e := New(t)
	file := e.Pipeline(8, 1, scoring+"evaluation: {data: {path: held-out.jsonl}, flow: [{call: reward.score}]}\n")
	e.Vars = append(e.Vars, "PYTHONPATH="+e.Path("library"), "HF_HUB_CACHE="+e.Path("hub"))
	e.Write("project/held-out.jsonl", `{"prompt": "a"}`)
	e.Write("project/reward.py", `import helper, outside
def score(prompt: str, *, model: str = "org/name") -> float:
    return 1 / helper.N
`)
	write := func(n string) {
		e.Write("project/helper.py", "N = "+n)
		e.Write("library/outside.py", "N = "+n)
		e.Write("hub/models--org--name/refs/main", "c"+n)
		old, _ := filepath.Glob(e.Path("library", "*.dist-info"))
		Must(t, errors.Join(os.RemoveAll(strings.Join(old, "")), os.Mkdir(e.Path("library", "grader-1."+n+".dist-info"), 0o755)))
	}
	resume := func(code, steps int, flags ...string) string {
		return e.Head(code, slices.Concat([]string{"run", file, "--out", "run", "--resume"}, flags,
			Sets(fmt.Sprint("steps=", steps), "retries.user=0", "models.reward.config.model=org/name"))...).Stderr
	}
	write("1")
	resume(0, 1)

	write("00") // this resume fails before it saves
	e.Write("project/held-out.jsonl", `{"prompt": "b"}`)
	Contains(t, resume(2, 2), "evaluation.data.path", "held-out.jsonl", "--new-data")
	resume(1, 2, "--new-data")

	write("200")
	Contains(t, resume(2, 2), "--new-data")
	Contains(t, resume(0, 2, "--new-data"), "held-out.jsonl) has changed", "helper.py", "library/outside.py", "grader 1.1 -> 1.200", "revision c1 -> c200")

	// Where the files are does not matter.
	Must(t, os.Rename(e.Path("project"), e.Path("moved")))
	file = e.Path("moved", "pipeline.yaml")
	if said := resume(0, 3); strings.Contains(said, "changed code") || strings.Contains(said, "changed packages") {
		t.Error(said)
	}
	e.Write("moved/prompts.jsonl", read(e, "moved/prompts.jsonl")+`{"prompt": "8"}`)
	Contains(t, resume(2, 4), "data.path", "from 8 records to 9")
}

func TestAResumeNamesAChangedSecretWithoutItsValue(t *testing.T) {
	e := New(t)
	e.Write("project/reward.py", "def score(prompt: str, *, api_key: str = '') -> float:\n    return 1\n")
	file := e.Pipeline(2, 1, scoring)
	for _, n := range []string{"1", "2"} {
		e.Run("run", file, append(Sets("steps="+n, "models.reward.env.A=made-up-"+n, "models.reward.config.api_key=made-up-"+n), "--resume")...)
	}
	events := e.Folder("run").Read("events.jsonl")
	if Contains(t, events, "steps: 1 -", "models.reward.env.A", "models.reward.config.api_key"); strings.Contains(events, "made-up") {
		t.Error(events)
	}
}

func TestAURLIsNoRunFolder(t *testing.T) {
	e := New(t)
	for _, command := range []string{"run", "submit"} {
		for _, url := range []string{"s3://bucket/x", "gs:/bucket/x", "file:///x", "HTTPS://127.0.0.1/x"} {
			Contains(t, e.Head(2, command, Config("score.yaml"), "--out", url).Stderr, "--out is a URL")
		}
	}
	for _, key := range []string{"data.path", "workdir"} {
		Contains(t, e.Head(2, "run", Config("score.yaml"), "--set", key+"=s3://bucket/x").Stderr, key+" is a URL")
	}
	if made, _ := filepath.Glob(e.Path("*")); len(made) != 1 {
		t.Errorf("beside the temporary folder there are %v", made)
	}
}

func TestEditsReachNoScriptOrTableThatARewardUses(t *testing.T) {
	e := NewFast(t)
	e.Pipeline(2, 1, scoring)
	edit := func(n int) {
		e.Write("project/check.py", fmt.Sprintf("N = %d\nprint(N)\n", n))
		e.Write("project/table.csv", fmt.Sprintln(n))
	}
	edit(1)
	e.Write("project/made.py", "print('from an earlier run')\n")
	e.Write("project/reward.py", `import numpy, runpy, subprocess, sys, holding
def output(script):
    return int(subprocess.check_output([sys.executable, "-u", script]))
def score(prompt: str) -> float:
    holding.hold(prompt)
    subprocess.run(f"echo 'print({prompt})' > made.py", shell=True)
    return output("check.py") + 10 * runpy.run_path("check.py")["N"] + 100 * numpy.loadtxt("table.csv") + 1000 * output("made.py")
`)
	run, pid := startHeld(e)
	edit(22)
	e.SignalDescendant(pid, syscall.SIGKILL)
	run.Expect(0)
	requireRewards(e, "run", 111, 1111)
}

func TestAProgramThatHasEndedDoesNotUnpinTheSettings(t *testing.T) {
	e := NewFast(t)
	e.Pipeline(2, 1, scoring)
	e.Write("project/weight.txt", "1")
	e.Write("project/reward.py", `import os, subprocess, time
subprocess.run(["true"])
def score(prompt: str) -> float:
    while prompt == "1" and not os.path.exists("edited"):
        time.sleep(0.01)
    return float(open("weight.txt").read())
`)
	run := e.StartHead("run", e.Path("project", "pipeline.yaml"), "--out", "run")
	e.Folder("run").AwaitStep(1)
	e.Write("project/weight.txt", "22")
	e.Write("project/edited", "")
	run.Expect(0)
	requireRewards(e, "run", 1, 1)
}
