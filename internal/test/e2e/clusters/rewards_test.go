package clusters_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

const judged = `version: 1
data: {path: d.jsonl}
models:
  reward:
    rewards:
      long: {actor: "python:../elsewhere/long.py:score", weight: 2}
      kind: {actor: "builtin:openai", method: judge, config: {model: m, url: %q}, weight: 0.5}
flow:
  - {call: reward.score, args: {kind: {template: "Is {{response}} kind?"}}}
`

func TestAModelsRewardsAreShippedAndMayBeJudges(t *testing.T) {
	judge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		question, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, `{"choices": [{"message": {"content": "%d"}, "finish_reason": "stop"}]}`, strings.Count(string(question), "Is hello kind?"))
	}))
	defer judge.Close()
	e := NewFast(t)
	e.Write("project/d.jsonl", `{"response": "hello"}`)
	e.Write("elsewhere/long.py", "def score(response): return len(response) if 'bundles' in __file__ else 0\n")
	submit, run := e.Cluster(1, 1).Submit("run", e.Write("project/p.yaml", fmt.Sprintf(judged, judge.URL)))
	submit.Expect(0)
	if line := run.Metrics()[0]; line["long/mean"] != 5 || line["kind/mean"] != 1 || line["reward/mean"] != 10.5 {
		t.Errorf("the metrics are %v", line)
	}
}
