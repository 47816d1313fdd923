package local_test

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

var small = Sets("data.prompts_per_step=2", "data.samples_per_prompt=4")

func sweep(flags ...string) []string {
	return append(append([]string{"run", Config("quickstart.yaml"), "--out", "my sweep"}, small...), flags...)
}

func TestASweepsRunsAreThoseOfSingleCommands(t *testing.T) {
	e := NewFast(t)
	flags := sweep("--set", "steps=3", "--sweep", "seed=1,2", "--sweep", "flow.trainer.train.args.entropy_bonus=[0, 1e-1]")
	printed := e.Head(0, flags...).Stdout
	if rows := regexp.MustCompile(`(?m)^seed=[12],entropy_bonus=(0|0.1) +succeeded +3 +0\.\d+ +-?\d`).FindAllString(printed, -1); len(rows) != 4 {
		t.Errorf("the table is:\n%s", printed)
	}
	Contains(t, printed, "reward/mean", " view '"+e.Path("my sweep")+"'\n")
	alone := e.Run("alone", Config("quickstart.yaml"), append(Sets("steps=3", "seed=2", "flow.4.args.entropy_bonus=0.1"), small...)...)
	e.Folder("my sweep/seed=2,entropy_bonus=0.1").RequireWeights(alone.Weights())
	if e.Folder("my sweep/seed=2,entropy_bonus=0").Weights() == alone.Weights() {
		t.Error("the swept value has had no effect")
	}
	Contains(t, e.Head(2, flags...).Stderr, "add --resume to continue the sweep")
}

func TestASweepIsCheckedWholeBeforeItsFirstRun(t *testing.T) {
	e := NewFast(t)
	for list, words := range map[string]string{
		"models.policy.replicas=[1, 0]":                                  "in the sweep's run replicas=0:\n",
		"flow.advantage.grpo.call=advantage.rloo,advantage.none":         `"none"`,
		"flow.0.route=[split, null]":                                     "would be the same",
		"models.reward.actor=[builtin:match-reward, python:no.py:score]": "there is no file",
	} {
		Contains(t, e.Head(2, sweep("--sweep", list)...).Stderr, words)
	}
	if _, err := os.Stat(e.Path("my sweep")); err == nil {
		t.Error("a refused sweep has made its folder")
	}
	Contains(t, e.Head(0, "check", Config("quickstart.yaml"), "--sweep", "seed=1,2").Stdout, "policy.generate", "all 2 runs pass")
}

func TestASweepKeepsToItsCodeAndIsResumedWhereItWasStopped(t *testing.T) {
	e := NewFast(t)
	e.Write("reward.py", "def score(response: str) -> float:\n    return 1\n")
	flags := sweep("--set", "models.reward={actor: 'python:reward.py:score'}", "--set", "workdir=.", "--resume", "--sweep")
	process := e.StartHead(append(flags, "steps=1,2,1000000,3")...)
	process.AwaitLog("1 of 4")
	e.Write("reward.py", "def score(response: str) -> float:\n    return 0.5\n")
	e.Folder("my sweep/steps=1000000").AwaitStep(1)
	process.Signal(syscall.SIGINT)
	result := process.Expect(1)
	Contains(t, result.Stderr, "the sweep was stopped; continue it with --resume")
	if !regexp.MustCompile(`steps=2 +succeeded +2 +1 .*\nsteps=1000000 +cancelled +\d+ +1 .*\nsteps=3 +- +0 `).MatchString(result.Stdout) {
		t.Errorf("the table is:\n%s", result.Stdout)
	}

	result = e.Head(0, append(flags, "steps=1,2,3")...)
	if strings.Count(result.Stderr, "it has succeeded already") != 2 || !regexp.MustCompile(`steps=2 +succeeded +2 +1 .*\nsteps=3 +succeeded +3 +0.5 `).MatchString(result.Stdout) {
		t.Errorf("the resumed sweep says:\n%s%s", result.Stderr, result.Stdout)
	}
	Contains(t, result.Stdout, "since steps=2 last trained: changed code: reward.py")
}

func TestASweepKeepsToItsData(t *testing.T) {
	e := NewFast(t)
	e.Write("rows.jsonl", `{"response": "old"}`+"\n")
	e.Write("reward.py", `def score(response: str) -> float:
    with open("later.jsonl", "w") as file:
        file.write('{"response": "new"}\n')
    return 1
`)
	e.Write("later.jsonl", e.Folder("").Read("rows.jsonl"))
	e.Write("p.yaml", `{version: 1, data: {path: rows.jsonl}, models: {reward: {actor: "python:reward.py:score"}}, flow: [{call: reward.score}]}`)
	flags := []string{"run", "p.yaml", "--out", "runs", "--resume", "--sweep", "data.path=rows.jsonl,later.jsonl"}
	Contains(t, e.Head(1, flags...).Stderr, "later.jsonl) has changed since it was checked")
	e.Write("rows.jsonl", `{"response": "other"}`+"\n")
	Contains(t, e.Head(2, flags...).Stderr, "rows.jsonl) has changed", "--new-data")
}

func TestWhatAFileExtendsReachesAClusterAndStaysPrivate(t *testing.T) {
	e := NewFast(t)
	e.Write("base/reward.py", "def score(response: str, scale: float = 1) -> float:\n    return scale\n")
	e.Write("base/rows.jsonl", `{"response": "a"}`+"\n")
	Must(t, os.Chmod(e.Write("base/base.yaml", `{version: 1, vars: {scale: 2}, data: {path: rows.jsonl},
 models: {reward: {actor: "python:reward.py:score", config: {scale: "${scale}"}}}, flow: [{call: reward.score}]}`), 0o600))
	e.Write("mine/mine.yaml", "extends: ../base/base.yaml\nvars: {scale: 3}\n")
	client, run := e.Cluster(1, 1).Submit("run", "mine/mine.yaml")
	client.Expect(0)
	if config := run.Read("config.yaml"); run.Metrics()[0]["reward/mean"] != 3 || strings.Contains(config, "vars") || strings.Contains(config, "extends") {
		t.Errorf("the metrics are %v, of\n%s", run.Metrics(), config)
	}
	if info, err := os.Stat(e.Path("run", "config.yaml")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("config.yaml is %v: %v", info, err)
	}
}
