package growth_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/callboard/callboard/internal/test/harness"
)

const (
	soakSteps = 20_000
	// flat is how much more the last third of the run may use than the middle one.
	flat = 1.2
)

func scrape(b *testing.B, address, token, metric string) float64 {
	b.Helper()
	response, err := http.Get(fmt.Sprintf("http://%s/metrics?token=%s", address, token))
	Must(b, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	Must(b, err)
	_, rest, _ := strings.Cut(string(text), "\n"+metric+" ")
	line, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(line, 64)
	Must(b, err)
	return value
}

// BenchmarkLongRun trains the built-in model on a real head and worker, in steps of two rows.
func BenchmarkLongRun(b *testing.B) {
	c := NewFast(b).Cluster(1, 1)
	nodes, ports := map[string]*Node{"head": c.Heads[0], "worker": c.Workers[0]}, map[string]string{}
	for name, node := range nodes {
		ports[name] = strings.Replace(node.Addr, ":7401", ":7480", 1)
		node.Kill()
		node.Flags = append(node.Flags, "--http", ports[name])
		node.Start()
	}
	c.AwaitHealthy()
	token := strings.TrimSpace(c.Head(0, "token", "--read-only").Stdout)
	client, run := c.Submit("run", Config("quickstart.yaml"), Sets(fmt.Sprint("steps=", soakSteps+500), "checkpoint.every_steps=500",
		"data.prompts_per_step=1", "data.samples_per_prompt=2", "models.policy.config.hidden=8", "models.reference.config.hidden=8", "models.trainer.config.hidden=8")...)
	run.AwaitStep(1)

	var thirds [3]map[string][]float64
	for {
		time.Sleep(500 * time.Millisecond)
		status, _ := c.Status()
		third := 3 * status.Runs[0].Step / soakSteps
		if third > 2 || status.Runs[0].State != "running" {
			break
		}
		if thirds[third] == nil {
			thirds[third] = map[string][]float64{}
		}
		note := func(unit string, value float64) { thirds[third][unit] = append(thirds[third][unit], value) }
		for name, node := range nodes {
			note(name+"-MB", residentMB(b, node.PID))
			note(name+"-files", scrape(b, ports[name], token, "process_open_fds"))
			note(name+"-goroutines", scrape(b, ports[name], token, "go_goroutines"))
		}
		log, err := os.Stat(filepath.Join(c.Heads[0].DataDir, "raft.db"))
		Must(b, err)
		note("raft-log-MB", float64(log.Size())/1e6)
	}
	client.Expect(0)
	for unit := range thirds[2] {
		var medians [3]float64
		for i, third := range thirds {
			medians[i] = slices.Sorted(slices.Values(third[unit]))[len(third[unit])/2]
		}
		if b.ReportMetric(medians[2], unit); medians[2] > flat*medians[1] {
			b.Errorf("%s grows: its medians in the thirds of the run are %.4g", unit, medians)
		}
		b.Logf("%s by thirds: %.4g", unit, medians)
	}
}
