package local_test

import (
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestMetricsAreWeightedAndTheirFlawsAreToldOnce(t *testing.T) {
	e := New(t)
	file := e.Pipeline(6, 3, "models: {gauge: {actor: $Gauge, replicas: 2}}\nflow: [{call: gauge.measure}]")
	Contains(t, e.Head(0, "run", file, "--out", "run").Stderr, `only some calls of gauge.measure reported ["gauge/lonely"]`, `gauge/broken" is NaN in step 1`)
	run := e.Folder("run")
	// Two rows at 1 and one at 3. A mean of means would be 2.
	if last := Lines[map[string]any](run, "metrics.jsonl")[1]; last["gauge/level"] != 5.0/3 || last["gauge/broken"] != "NaN" || last["gauge/lonely"] != 1.0 {
		t.Errorf("the last step has %v", last)
	}
	if warnings := run.Events("warning"); len(warnings) != 2 {
		t.Errorf("two steps with two flaws gave the warnings %v", warnings)
	}
}

func TestReplicasThatStartTogetherShareTheSetUpAndNoPort(t *testing.T) {
	// Left to itself, the kernel would repeat some of so many.
	const leases = 1000
	e := New(t)
	file := e.Pipeline(leases, leases, `setup: [{run: "echo once >> prepared.txt"}]
models: {gauge: {actor: $Gauge, replicas: 4}}
flow: [{call: gauge.lease}]
save_rows: true`)
	e.Head(0, "run", file, "--out", "run")
	if prepared := e.Folder("project").Read("prepared.txt"); prepared != "once\n" {
		t.Errorf("the set-up wrote %q", prepared)
	}
	ports := map[int]bool{}
	for _, row := range Lines[struct{ Port int }](e.Folder("run"), "rows.jsonl") {
		ports[row.Port] = true
	}
	if len(ports) != leases {
		t.Errorf("%d leases gave %d ports", leases, len(ports))
	}
}
