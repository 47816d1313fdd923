// Package formats_test opens what earlier releases have stored. Each folder in
// testdata was written once, by the release that began that format version.
package formats_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/callboard/callboard/internal/head/raftlog"
	"github.com/callboard/callboard/internal/head/state"
	. "github.com/callboard/callboard/internal/test/harness"
)

var writeFixture = flag.String("write-fixture", "", "the `name` of a new folder in testdata to write, for a new format version")

// headAddress is the one voter in the stored clusters.
const headAddress = "127.0.77.1:7401"

// The pipeline uses most of what a plan can hold, on a model small enough to keep.
const pipeline = `version: 1
name: fixture
steps: 4
data: {path: data.jsonl, prompts_per_step: 2, samples_per_prompt: 4}
models:
  policy:    {actor: "builtin:tiny-lm", config: &small {hidden: 2, max_prompt_tokens: 2, max_response_tokens: 2}, weights_from: trainer}
  reward:    {actor: "builtin:match-reward"}
  filter:    {actor: "builtin:filter"}
  advantage: {actor: "builtin:advantage"}
  trainer:   {actor: "builtin:tiny-lm", config: *small, trains: true}
flow:
  - {call: policy.generate, route: queue, micro_batch_rows: 2}
  - {repeat: [{call: reward.score, on_deadline: default, on_error: drop, defaults: {reward: 0}}], max_turns: 2}
  - {call: filter.varied, refill_rounds: 2}
  - {call: advantage.grpo}
  - {call: trainer.train, route: balance}
evaluation: {data: {path: data.jsonl}, flow: [{call: policy.generate}, {call: reward.score}]}
checkpoint: {keep: 1}
max_staleness: 1
`

const data = `{"prompt": "21", "answer": "12"}
{"prompt": "43", "answer": "34"}
{"prompt": "5", "answer": "5"}
`

func serve(e *Env, dataDir string) *Process {
	e.Vars = append(e.Vars, "CALLBOARD_HEAD="+headAddress)
	return e.StartHead("serve", "--listen", headAddress, "--data-dir", dataDir)
}

func write(t *testing.T, name string) {
	t.Helper()
	e, dir := NewFast(t), filepath.Join("/tmp", "callboard-"+name)
	Must(t, os.Mkdir(dir, 0o755))
	defer os.RemoveAll(dir)
	Must(t, os.WriteFile(filepath.Join(dir, "pipeline.yaml"), []byte(pipeline), 0o644))
	Must(t, os.WriteFile(filepath.Join(dir, "data.jsonl"), []byte(data), 0o644))
	head := serve(e, filepath.Join(dir, "head"))
	worker := e.Start(e.Binary("./cmd/worker"), "--listen", "127.0.77.2:7411", "--data-dir", e.Path("worker"), "--simulate-gpus", "1")
	e.Head(0, "submit", filepath.Join(dir, "pipeline.yaml"), "--out", filepath.Join(dir, "run"))
	head.Kill()
	worker.Kill()
	snapshot, err := json.Marshal(replay(t, filepath.Join(dir, "head")))
	Must(t, err)
	Must(t, os.WriteFile(filepath.Join(dir, "snapshot.json"), snapshot, 0o644))
	Must(t, os.RemoveAll(filepath.Join(dir, "run", "logs")))
	Must(t, os.CopyFS(filepath.Join("testdata", name), os.DirFS(dir)))
}

// requireWhole fails if something in stored is not in what this release has made of it.
func requireWhole(t *testing.T, stored []byte, decoded any) {
	t.Helper()
	again, err := json.Marshal(decoded)
	Must(t, err)
	var before, after any
	Must(t, json.Unmarshal(stored, &before))
	Must(t, json.Unmarshal(again, &after))
	if !covers(after, before) {
		t.Errorf("%s\nis read as\n%s", stored, again)
	}
}

func covers(have, want any) (all bool) {
	switch want := want.(type) {
	case map[string]any:
		fields, all := have.(map[string]any)
		for name, value := range want {
			all = all && covers(fields[name], value)
		}
		return all
	case []any:
		items, _ := have.([]any)
		all = len(items) == len(want)
		for i := 0; all && i < len(want); i++ {
			all = covers(items[i], want[i])
		}
		return all
	}
	return reflect.DeepEqual(have, want)
}

func replay(t *testing.T, dataDir string) *state.State {
	t.Helper()
	copied := t.TempDir() // since opening empties the journal
	Must(t, os.CopyFS(copied, os.DirFS(dataDir)))
	log, err := raftlog.Open(copied)
	Must(t, err)
	defer log.Close()
	cluster := state.New()
	var entry raft.Log
	for index := uint64(1); log.GetLog(index, &entry) == nil; index++ {
		if entry.Type == raft.LogCommand {
			command, err := state.DecodeCommand(entry.Data)
			Must(t, err)
			requireWhole(t, entry.Data, command)
			cluster = cluster.Apply(command)
		}
	}
	return cluster
}

func TestEveryStoredVersionOpens(t *testing.T) {
	if *writeFixture != "" {
		write(t, *writeFixture)
	}
	versions, err := os.ReadDir("testdata")
	Must(t, err)
	if _, err := os.Stat(fmt.Sprint("testdata/version-", state.Version)); err != nil {
		t.Fatalf("%v; write it with -write-fixture", err)
	}
	for _, version := range versions {
		t.Run(version.Name(), func(t *testing.T) {
			e := NewFast(t)
			Must(t, os.CopyFS(e.Path("old"), os.DirFS(filepath.Join("testdata", version.Name()))))
			snapshot := []byte(e.Folder("old").Read("snapshot.json"))
			restored, err := state.Decode(snapshot)
			Must(t, err)
			requireWhole(t, snapshot, restored)
			requireWhole(t, snapshot, replay(t, e.Path("old", "head")))

			serve(e, e.Path("old", "head"))
			Await(t, "the head to serve its old runs", func() bool { return strings.Contains(e.StartHead("runs").Wait().Stdout, "succeeded") })

			run, path := e.Folder("old/run"), e.Path("old", "data.jsonl")
			metrics, weights := run.Read("metrics.jsonl"), run.Weights()
			resume := append([]string{"run", e.Path("old", "run", "config.yaml"), "--out", run.Dir, "--resume"},
				Sets("workdir="+e.Path("old"), "data.path="+path, "evaluation.data.path="+path)...)
			Contains(t, e.Head(0, resume...).Stderr, "resuming fixture from step 4")
			run.RequireWeights(weights) // hashed anew, from what it has loaded
			e.Head(0, append(resume, "--set", "steps=6")...)
			if run.Weights(); run.Step() != 6 || !strings.HasPrefix(run.Read("metrics.jsonl"), metrics) {
				t.Errorf("the metrics were\n%s\nand are\n%s", metrics, run.Read("metrics.jsonl"))
			}
		})
	}
}
