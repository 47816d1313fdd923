//go:build linux

package openai

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/callboard/callboard/internal/test/harness"
)

// servedPolicy returns the flags that make the quickstart's policy a preset that runs the mock engine.
func servedPolicy(t *testing.T, preset string, overrides ...string) []string {
	self, err := os.Executable()
	must(t, err)
	return harness.Sets(append([]string{
		"steps=3", "data.prompts_per_step=4", "models.policy.replicas=1", "models.policy.actor=builtin:" + preset,
		fmt.Sprintf("models.policy.config={model: some/model, command: [%q, %s]}", self, engineArg),
	}, overrides...)...)
}

func TestPresetsServeATrainersWeights(t *testing.T) {
	e, quickstart := harness.NewFast(t), harness.Config("quickstart.yaml")
	colocated := []string{"models.policy.resources.gpus=2", "models.policy.colocate=pair", "models.trainer.resources.gpus=1", "models.trainer.colocate=pair"}
	run := func(out, preset string, overrides ...string) harness.Folder {
		return e.Run(out, quickstart, append(servedPolicy(t, preset, overrides...), "--simulate-gpus", "2")...)
	}
	want := run("plain", "vllm").Weights()
	if run("stale", "vllm", "max_staleness=1").Weights() == want {
		t.Error("the engine's weights make no difference")
	}

	crashed := run("crashed", "vllm", slices.Concat(colocated, []string{"models.policy.env.CRASH_ONCE=" + e.Path("once")})...)
	crashed.RequireWeights(want)
	harness.Contains(t, crashed.Read("events.jsonl"), "the engine's last words", "exit status 3")
	harness.Contains(t, crashed.Read("logs/policy.0.0.log"), "[serve some/model --enable-sleep-mode ", "--host 127.0.0.1 ", "--tensor-parallel-size 2] and dev mode 1")

	sglang := run("sglang", "sglang", colocated...)
	sglang.RequireWeights(want)
	harness.Contains(t, sglang.Read("logs/policy.0.0.log"), "[serve --model-path some/model --enable-memory-saver ")
	e.RequireClean()
}

func TestAServerThatCannotStartSaysWhy(t *testing.T) {
	e := harness.NewFast(t)
	flags := servedPolicy(t, "vllm", "models.policy.config.flags=[--broken]", "retries.infrastructure=0")
	harness.Contains(t, e.Head(1, append([]string{"run", harness.Config("quickstart.yaml"), "--out", "run"}, flags...)...).Stderr, "CUDA out of memory")
	e.RequireClean()
}

func TestCheck(t *testing.T) {
	e := harness.NewFast(t)
	e.Head(0, "check", harness.Config("judge.yaml"))
	flags := harness.Sets("models.policy.actor=builtin:openai", `models.policy.config={model: m, url: "http://127.0.0.1:1/v1"}`)
	harness.Contains(t, e.Head(2, append([]string{"check", harness.Config("quickstart.yaml")}, flags...)...).Stderr, "openai of policy has no hook to import weights")
}
