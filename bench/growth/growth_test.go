// Package growth_test measures how a head's costs grow with workers, replicas and steps. Run it with `make bench-growth`.
package growth_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/callboard/callboard/internal/test/harness"
)

// slack is how much worse than linear a tenfold growth may measure, on a noisy machine.
const slack = 1.5

// cpuSeconds returns how long all of a process's threads have run.
func cpuSeconds(b *testing.B, pid int) (seconds float64) {
	b.Helper()
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, thread := range threads {
		seconds += field(b, thread, "") / 1e9
	}
	return seconds
}

func residentMB(b *testing.B, pid int) float64 {
	b.Helper()
	return field(b, fmt.Sprintf("/proc/%d/status", pid), "RssAnon:") * 1024 / 1e6
}

// field returns the number that follows a label in a file.
func field(b *testing.B, path, label string) float64 {
	b.Helper()
	text, err := os.ReadFile(path)
	Must(b, err)
	_, rest, _ := strings.Cut(string(text), label)
	value, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	Must(b, err)
	return value
}

// requireLinear reports figures for sizes that grow tenfold.
func requireLinear(b *testing.B, sizes []int, measure func(b *testing.B, size int) map[string]float64) {
	b.Helper()
	var before map[string]float64
	for _, size := range sizes {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			figures := measure(b, size)
			for unit, value := range figures {
				if b.ReportMetric(value, unit); before != nil && value > 10*slack*before[unit] {
					b.Errorf("%s has grown from %.3g to %.3g", unit, before[unit], value)
				}
			}
			before = figures
		})
	}
}

func BenchmarkWorkers(b *testing.B) {
	requireLinear(b, []int{100, 1000}, func(b *testing.B, workers int) map[string]float64 {
		const window = 10 * time.Second
		c := NewFast(b).Cluster(1, 0)
		addWorkers(b, c, workers)
		head := c.Heads[0].PID
		began := cpuSeconds(b, head)
		time.Sleep(window)
		figures := map[string]float64{"head-%CPU": 100 * (cpuSeconds(b, head) - began) / window.Seconds(), "head-MB": residentMB(b, head)}
		if _, code := c.Status(); code != 0 {
			b.Error("the head has lost workers")
		}
		return figures
	})
}

// Each replica gets 8 rows, and reads them from 8 others.
const step = `version: 1
data: {path: rows.jsonl, prompts_per_step: %[1]d, samples_per_prompt: 8}
report: {sample_every_steps: 0}
models:
  policy:  {<<: &model {actor: "builtin:simulated", replicas: %[1]d, resources: {gpus: 0.25}}, weights_from: trainer}
  reward:  *model
  trainer: {<<: *model, trains: true}
flow: [{call: policy.generate}, {call: reward.score, route: stride}, {call: trainer.train, route: balance}]
`

func BenchmarkReplicas(b *testing.B) {
	requireLinear(b, []int{16, 160, 1600}, func(b *testing.B, replicas int) map[string]float64 {
		c := NewFast(b).Cluster(1, 0)
		addWorkers(b, c, replicas/gpusPerWorker)
		head, steps := c.Heads[0].PID, 16_000/replicas
		_, run := c.Submit("run", c.Write("step.yaml", fmt.Sprintf(step, replicas)), Sets("steps=1000000")...)
		run.AwaitStep(3)
		first, began := run.Step(), cpuSeconds(b, head)
		run.AwaitStep(first + steps)
		spent, last := cpuSeconds(b, head)-began, run.Step()
		var seconds []float64
		for _, timing := range Lines[struct{ Seconds float64 }](run, "timings.jsonl")[first:] {
			seconds = append(seconds, timing.Seconds)
		}
		slices.Sort(seconds)
		return map[string]float64{"head-CPU-ms/step": 1000 * spent / float64(last-first), "ms/step": 1000 * seconds[len(seconds)/2], "head-MB": residentMB(b, head)}
	})
}
