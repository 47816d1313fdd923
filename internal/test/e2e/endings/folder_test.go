package endings_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestFilesThatGoMissingUnderALiveRunAreWrittenAgain(t *testing.T) {
	for name, disturb := range map[string]func(run Folder) error{
		"replaced": func(run Folder) (err error) {
			for _, name := range []string{"rows.jsonl", "metrics.jsonl", "events.jsonl", "timings.jsonl"} {
				if err = os.WriteFile(run.Dir+"/copy", []byte(run.Read(name)), 0o644); err == nil {
					err = os.Rename(run.Dir+"/copy", filepath.Join(run.Dir, name))
				}
			}
			return errors.Join(err, os.WriteFile(run.Dir+"/config.yaml", []byte("another"), 0o644))
		},
		"all removed": func(run Folder) error { return os.Rename(run.Dir, run.Dir+"-gone") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := NewFast(t)
			file, gate := e.Pipeline(10, 1, "save_rows: true\n"+trainer("Saver", "")), e.Gate("middle", 1, 5)
			p, run := e.StartHead(append([]string{"run", file, "--out", "run"}, gate.Flags...)...), e.Folder("run")
			gate.Await()
			run.AwaitStep(4)
			Must(t, disturb(run))
			gate.Open()
			p.Expect(0)
			calm := e.Run("calm", file)
			if run.RequireWeights(calm.Weights()); run.Read("rows.jsonl") != calm.Read("rows.jsonl") || !strings.Contains(run.Read("config.yaml"), "trainer") ||
				run.Read(".callboard/pins/attempt-0.json") == "" || run.Read("final/manifest.json") == "" {
				t.Errorf("the rows are %q", run.Read("rows.jsonl"))
			}
		})
	}
}

func TestMetricsThatAreCutShortFailTheRunAndItIsSaved(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	gate := e.Gate("middle", 1, 5)
	p, run := e.StartHead(append([]string{"run", e.Pipeline(1000, 1, trainer("Saver", "")), "--out", "run"}, gate.Flags...)...), e.Folder("run")
	gate.Await()
	run.AwaitStep(4)
	Must(t, os.Truncate(run.Dir+"/metrics.jsonl", 0))
	gate.Open()
	if Contains(t, p.Expect(1).Stderr, "metrics.jsonl was cut short"); run.Summary().State != "failed" || run.Summary().Checkpoint == "" {
		t.Errorf("the summary is %+v", run.Summary())
	}
}

func TestWhatCallboardDidNotWriteIsLeftAlone(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	file := e.Pipeline(10, 1, "checkpoint: {every_steps: 2, keep: 1}\n"+trainer("Saver", ""))
	for _, name := range []string{"final/model.bin", "checkpoints/step-00000002-attempt-0/model.bin"} {
		theirs := e.Write("theirs/"+name, "theirs")
		Contains(t, e.Head(2, "run", file, "--out", "theirs", "--resume").Stderr, "which is not from a run")
		Must(t, os.Remove(theirs))
		Must(t, os.RemoveAll(e.Path("theirs")))
	}

	run := e.Run("run", file, "--set", "steps=2")
	Must(t, os.Remove(run.Dir+"/final"))
	added := []string{"checkpoints/step-00000002-attempt-0/trainer/model.gguf", "checkpoints/best/total.npy", "final/model.bin", "tensorboard/mine", "logs/notes.txt"}
	for _, name := range added {
		e.Write("run/"+name, "theirs")
	}
	for _, steps := range []string{"steps=4", "steps=6"} {
		Contains(t, e.Head(0, "run", file, "--out", "run", "--resume", "--set", steps).Stderr, "final is not this run's link")
	}
	for _, name := range added {
		if run.Read(name) != "theirs" {
			t.Errorf("%s is gone", name)
		}
	}
	if run.Read("checkpoints/step-00000002-attempt-0/trainer/total.npy") != "" || len(run.Events("warning")) > 2 {
		t.Errorf("an old checkpoint's own files are left, or it was taken for damaged: %v", run.Events("warning"))
	}
}
