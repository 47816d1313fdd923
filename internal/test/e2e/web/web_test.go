// Package web_test uses the HTTP ports of real heads and workers.
package web_test

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

var printedLink = regexp.MustCompile(`(http://127\.0\.0\.1:\d+/)(?:\?token=(\S+)\n|metrics)`)

// awaitPort returns the root of a command's HTTP port, and the token if it prints one.
func awaitPort(t *testing.T, p *Process) (root, token string) {
	t.Helper()
	var found []string
	Await(t, "a link", func() bool {
		found = printedLink.FindStringSubmatch(p.Stdout() + p.Stderr())
		return found != nil || p.Ended()
	})
	if found == nil {
		t.Fatalf("no link was printed:\n%s", p.Stderr())
	}
	return found[1], found[2]
}

// fetch fails the test unless the answer has this status.
func fetch(t *testing.T, status int, url, token string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	Must(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	Must(t, err)
	if response.StatusCode != status {
		t.Fatalf("%s answered %s, not %d:\n%s", url, response.Status, status, body)
	}
	return string(body)
}

func TestTheReadOnlyTokenReadsAndCannotRunCode(t *testing.T) {
	t.Parallel()
	e := New(t)
	head := e.StartHead("serve", "--listen", "127.0.0.1:0", "--data-dir", "head", "--http", ":0")
	headRoot, printed := awaitPort(t, head)
	worker := e.Start(e.Binary("./cmd/worker"), "--head", head.AwaitAddress(), "--listen", "127.0.0.1:0", "--data-dir", "worker", "--http", "0", "--simulate-gpus", "2")
	workerRoot, _ := awaitPort(t, worker)
	token := strings.TrimSpace(e.Head(0, "token", "--read-only").Stdout)
	if token != printed {
		t.Errorf("the link has %s, and the command prints %s", printed, token)
	}
	for _, root := range []string{headRoot, workerRoot} {
		for _, path := range []string{"", "metrics", "debug/pprof/heap"} {
			fetch(t, http.StatusUnauthorized, root+path, "")
			fetch(t, http.StatusUnauthorized, root+path, e.Token)
			fetch(t, http.StatusOK, root+path, token)
		}
	}
	worker.AwaitLog("joined the cluster")
	Contains(t, fetch(t, http.StatusOK, headRoot+"api/cluster", token), `"state":"healthy"`, worker.AwaitAddress(), "SIMULATED-1")
	Contains(t, fetch(t, http.StatusOK, headRoot+"metrics", token), "callboard_raft_leader 1", `callboard_cluster_worker_up{worker="`+worker.AwaitAddress()+`"} 1`)
	Contains(t, fetch(t, http.StatusOK, workerRoot+"metrics", token), `callboard_worker_gpu_cordoned{worker="`+worker.AwaitAddress()+`",gpu="1"`)

	e.Head(3, "exec", "--head", head.AwaitAddress(), "--token-file", e.Write("read-only.token", token), "--", "true")
	Contains(t, e.Head(2, "token", "--read-only", "--token-file", "read-only.token").Stderr, "read-only token already")
	taken := strings.Trim(strings.TrimPrefix(headRoot, "http:"), "/")
	Contains(t, e.Head(2, "serve", "--listen", "127.0.0.1:0", "--data-dir", "other", "--http", taken).Stderr, "--http", "in use")
}

func TestViewNeedsNoClusterAndStillAToken(t *testing.T) {
	t.Parallel()
	e := New(t)
	e.Vars = append(e.Vars, "CALLBOARD_TOKEN=")
	Contains(t, e.Head(2, "token", "--read-only").Stderr, "there is no cluster token")
	Contains(t, e.Head(2, "view", "tmp").Stderr, "tmp holds no run")
	Contains(t, e.Head(2, "view", "absent").Stderr, "absent", "no such file")
	e.Write("runs/a/metrics.jsonl", `{"step":1,"reward/mean":0.25}`+"\n")
	Contains(t, e.Head(2, "view", "runs", "--http", "localhost").Stderr, "HOST:PORT")

	view := e.StartHead("view", "runs", "--http", "0")
	root, token := awaitPort(t, view)
	fetch(t, http.StatusUnauthorized, root+"api/runs", "")
	Contains(t, fetch(t, http.StatusOK, root+"api/series?run=a&key=reward/mean", token), `"mean":[0.25]`)
	view.Signal(syscall.SIGINT)
	view.Expect(0)
}
