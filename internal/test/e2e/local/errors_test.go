package local_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestMistakesExitWithTheirPlaceAndFix(t *testing.T) {
	e := NewFast(t)
	e.Head(0, "init", ".")
	original, err := os.ReadFile(e.Path("quickstart.yaml"))
	Must(t, err)
	e.Write("broken.jsonl", "{\"prompt\": \"1\", \"answer\": \"1\"}\n{\"prompt\": \"2\", \"answer\n")
	for _, c := range []struct {
		old, new string
		want     []string
	}{
		{"replicas: 3", "replcas: 3", []string{"edited.yaml:11:", `did you mean "replicas"`}},
		{"reward.score", "reward.scor", []string{"edited.yaml:17:", `no method "scor"`, `did you mean "score"`}},
		{"{call: reward.score}", "{call: reward.score, inputs: {answer: answr}}", []string{"edited.yaml:17:", `"answr", which no stage writes`, `did you mean "answer"`}},
		{"route: split}", "inputs: {prompt: response}}", []string{"edited.yaml:15:", "cycle", `policy.generate reads "response" from policy.generate`, "rename"}},
		{"data/sort.jsonl", "broken.jsonl", []string{"broken.jsonl:2"}},
		{"data/sort.jsonl", "absent.jsonl", []string{"absent.jsonl"}},
		{", outputs: {log_probs: ref_log_probs}", "", []string{"edited.yaml:16:", "and so does policy.generate", "outputs:"}},
		{"match-reward", "match-rewrd", []string{"edited.yaml:11:", `did you mean "match-reward"`}},
		{"trains: true", "trains: true, config: {hiden: 8}", []string{"edited.yaml:13:", `did you mean "hidden"`}},
		{"route: balance", "args: {epochz: 2}", []string{"edited.yaml:19:", `did you mean "epochs"`}},
		{"builtin:match-reward", "exec:absent:Reward", []string{"edited.yaml:11:", "absent", "no such file"}},
		{"replicas: 3", "resources: {gpus: 1}", []string{"reward needs", "--simulate-gpus"}},
	} {
		e.Write("edited.yaml", strings.Replace(string(original), c.old, c.new, 1))
		for _, command := range [][]string{{"check", "edited.yaml"}, {"run", "edited.yaml", "--out", "run"}} {
			Contains(t, e.Head(2, command...).Stderr, c.want...)
		}
	}
	Contains(t, e.Head(2, "run", "quickstart.yaml", "--set", "models.policy.replicas=many").Stderr, "--set models.policy.replicas=many")
	Contains(t, e.Head(2, "run", "quickstart.yaml", "--wrokers", "2").Stderr, "--wrokers", "--help")
	Contains(t, e.Head(2, "rnu").Stderr, "run")
	if _, err := os.Stat(e.Path("run")); err == nil {
		t.Error("a run that was refused has left its folder")
	}
	e.RequireClean()
}

func TestCheckPrintsThePlan(t *testing.T) {
	e := New(t)
	plan := e.Head(0, "check", Config("quickstart.yaml"), "--workers", "2").Stdout
	Contains(t, plan, "64 prompts × 8 samples = 512 rows", "2 × 171 + 1 × 170", "ref_log_probs", "WORKER")
	e.RequireClean()
}

func TestSamplingFromWeightsThatNeverChangeDrawsAWarning(t *testing.T) {
	e := NewFast(t)
	for command, args := range map[string][]string{"check": nil, "run": {"--out", "run"}} {
		result := e.Head(0, append([]string{command, Config("quickstart.yaml"), "--set", "steps=1", "--set", "models.policy.weights_from=null"}, args...)...)
		Contains(t, result.Stdout+result.Stderr, "warning: policy.generate samples from its first weights", "`weights_from: trainer`")
	}
}

func TestARunFolderIsNotOverwritten(t *testing.T) {
	e := NewFast(t)
	before := e.Run("run", Config("score.yaml")).Read("rows.jsonl")
	Contains(t, e.Head(2, "run", Config("score.yaml"), "--out", "run").Stderr, "already holds", "--resume")
	if after := e.Run("run", Config("score.yaml"), "--resume").Read("rows.jsonl"); after != before || before == "" {
		t.Errorf("resuming a finished run changed its rows from\n%s to\n%s", before, after)
	}
	e.Write("mine/summary.json", "{}")
	Contains(t, e.Head(2, "run", Config("score.yaml"), "--out", "mine", "--resume").Stderr, "summary.json, which is not from a run")
}

const misfit = `models:
  misfit: {actor: $Misfit, replicas: 2, config: {prompt: "13"}}
flow: [{call: misfit.look}]
`

func TestFailuresEndTheRunWithTheirCause(t *testing.T) {
	for name, c := range map[string]struct {
		sets []string
		want []string
	}{
		"panic": {
			[]string{"models.misfit.config.act=panic"},
			[]string{"misfit replica", "misfit.look of step 2", "a row from data record 14", "the misfit has panicked", "testactors/main.go:", "retries.user is 2"},
		},
		"a row that kills": {
			[]string{"models.misfit.config.act=die"},
			[]string{"a row from data record 14", "kills misfit every time", "exited with code 7", "the misfit's last words"},
		},
		"a crash loop": {
			[]string{"models.misfit.config={act: die}", "retries.infrastructure=2"},
			[]string{"while starting", "exited with code 7", "the misfit's last words", "gave up after 3 failures"},
		},
		"a hang": {
			[]string{"models.misfit.config.act=hang", "flow.0.deadline=2s", "retries.infrastructure=0"},
			[]string{"misfit replica 1 hung", "records 13, 14, 15, 16", "deadline of 2s", "misbehave"},
		},
		"a slow start": {
			[]string{"models.misfit.config={act: hang}", "models.misfit.start_timeout=3s", "retries.infrastructure=0"},
			[]string{"not ready within 3s", "start_timeout", "misbehave"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := New(t)
			result := e.Head(1, append([]string{"run", e.Pipeline(24, 8, misfit), "--out", "run"}, Sets(c.sets...)...)...)
			_, verdict, _ := strings.Cut(result.Stderr, "error: ")
			Contains(t, verdict, c.want...)
			if summary := e.Folder("run").Summary(); summary.State != "failed" || summary.Reason == "" {
				t.Errorf("summary: %+v", summary)
			}
			e.RequireClean()
		})
	}
}

func TestPassingFailuresAreRetried(t *testing.T) {
	e := New(t)
	file := e.Pipeline(24, 8, misfit)
	for _, act := range []string{"error", "die", "hang"} {
		run := e.Run(act, file, Sets("models.misfit.config.act="+act, "models.misfit.config.once=./"+act+".once", "flow.0.deadline=3s")...)
		if failures := run.Events("failure"); len(failures) != 1 || run.Step() != 3 {
			t.Errorf("%s: %d steps, and the failures %+v", act, run.Step(), failures)
		}
	}
}

func TestSignalsLeaveNothingBehind(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		e := New(t)
		e.Write("project/greeting.txt", "hello")
		file := e.Pipeline(4, 2, "steps: 1000000\nmodels: {parent: {actor: $Parent, replicas: 2}}\nflow: [{call: parent.greet}]\n")
		p := e.StartHead("run", file, "--out", "run", "--workers", "2")
		e.Folder("run").AwaitStep(2)
		Contains(t, e.Head(2, "run", file, "--out", "run", "--resume").Stderr, "in use")
		p.Signal(signal)
		if signal == syscall.SIGKILL {
			Await(t, "everything to follow the head", func() bool { return len(e.Alive()) == 0 })
			continue
		}
		Contains(t, p.Expect(1).Stderr, "was cancelled")
		if e.RequireClean(); e.Folder("run").Summary().State != "cancelled" {
			t.Errorf("summary: %+v", e.Folder("run").Summary())
		}
	}
}
