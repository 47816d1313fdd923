//go:build slow

package web_test

import (
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

// prometheusTool returns a program that "make test-slow" has unpacked.
func prometheusTool(name string) string {
	return filepath.Join(Root(), ".tools", "prometheus", "usr", "bin", name)
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.Command(prometheusTool("promtool"), args...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("promtool %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

func example(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(Root(), "deploy", "prometheus", name))
	Must(t, err)
	return string(text)
}

func TestSlowAlertRules(t *testing.T) {
	t.Parallel()
	promtool(t, "", "check", "rules", filepath.Join(Root(), "deploy", "prometheus", "alerts.yml"))
	promtool(t, "", "test", "rules", "testdata/alerts_test.yml")
}

func httpAddress(n *Node) string {
	host, _, _ := net.SplitHostPort(n.Addr)
	return net.JoinHostPort(host, "7480")
}

func TestSlowPrometheusScrapesARun(t *testing.T) {
	t.Parallel()
	c := NewFast(t).Cluster(3, 2, "--simulate-gpus", "1")
	var targets []string
	for _, node := range append(c.Heads, c.Workers...) {
		node.Kill()
		node.Flags, targets = append(node.Flags, "--http", httpAddress(node)), append(targets, httpAddress(node))
		node.Start()
	}
	token := strings.TrimSpace(c.Head(0, "token", "--read-only").Stdout)
	c.Write("read-only.token", token+"\n")
	c.Write("alerts.yml", example(t, "alerts.yml"))
	config := regexp.MustCompile(`targets: .*`).ReplaceAllString(example(t, "prometheus.yml"), "targets: ["+strings.Join(targets, ", ")+"]")
	c.Write("prometheus.yml", strings.ReplaceAll(config, "15s", "250ms"))
	api := strings.Replace(targets[0], "7480", "9090", 1)
	c.Start(prometheusTool("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address="+api).AwaitLog("Server is ready")
	await := func(query string) {
		t.Helper()
		Await(t, "Prometheus to find "+query, func() bool {
			var answer struct{ Data struct{ Result []any } }
			Must(t, json.Unmarshal([]byte(fetch(t, http.StatusOK, "http://"+api+"/api/v1/query?query="+url.QueryEscape(query), "")), &answer))
			return len(answer.Data.Result) > 0
		})
	}

	c.AwaitHealthy()
	gate := c.Gate("gate", 5, 6)
	const name = `a "quoted" \ name`
	client, out := c.Submit("out", Config("quickstart.yaml"), append(gate.Flags, Sets(
		"name='"+name+"'", "steps=7", "models.policy.resources.gpus=1", "retries.infrastructure=1")...)...)
	gate.Await()
	out.AwaitStep(5)
	c.SignalDescendant(c.Actor("reward", 1).PID, syscall.SIGKILL)
	for _, query := range []string{
		`sum(up{job="callboard"}) == 5`,
		`sum(callboard_raft_leader) == 1 and count(callboard_raft_voters == 3) == 3`,
		"count(callboard_run_step) == 1 and sum(callboard_run_step{name=`" + name + "`}) == 5",
		`callboard_run_metric{metric="data/rows"} == 512`,
		`callboard_run_restarts_total{model="reward"} == 1`,
		`sum(callboard_worker_actor_deaths_total) == 1`,
		`sum(callboard_worker_actors{model="reward"}) == 3`,
		`sum(callboard_worker_calls_in_flight{model="gate"}) == 1`,
		`sum(callboard_worker_calls_total{outcome="succeeded"}) > 50`,
		`(sum(callboard_worker_transferred_bytes_total{direction="fetched"}) > 0) == sum(callboard_worker_transferred_bytes_total{direction="served"})`,
		`sum(callboard_worker_store_used_bytes) > 0 and count(callboard_cluster_gpu_memory_bytes) == 2`,
	} {
		await(query)
	}
	var scraped string
	for _, target := range targets {
		text := fetch(t, http.StatusOK, "http://"+target+"/metrics", token)
		promtool(t, text, "check", "metrics")
		scraped += text
	}
	for _, metric := range regexp.MustCompile(`callboard_\w+`).FindAllString(example(t, "alerts.yml"), -1) {
		if !strings.Contains(scraped, "# TYPE "+metric+" ") {
			t.Errorf("the alerts use %s, which nothing serves", metric)
		}
	}
	for _, head := range c.Heads {
		Contains(t, fetch(t, http.StatusOK, "http://"+httpAddress(head)+"/api/run?run=r1", token), `"step":5`, "killed by SIGKILL")
		Contains(t, fetch(t, http.StatusOK, "http://"+httpAddress(head)+"/api/cluster", token), `"r1/policy/1/0"`)
	}

	// A second death without progress is one more than the run allows.
	c.SignalDescendant(c.Actor("reward", 1).PID, syscall.SIGKILL)
	client.Expect(1)
	await(`ALERTS{alertname="CallboardRunFailed", alertstate="firing", run="r1"}`)
}
