package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/test/harness"
)

func TestEveryCaseRunsAtATinySize(t *testing.T) {
	for _, program := range []string{"./cmd/head", "./cmd/worker", "./bench/peer"} {
		harness.Build(t, program, false)
	}
	out := t.TempDir()
	output, err := exec.Command(harness.Build(t, "./bench", false), "-tiny", "-without-ray", "-python", harness.Python(), "-out", out).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	text, err := os.ReadFile(filepath.Join(out, "results.json"))
	harness.Must(t, err)
	var results []map[string]any
	harness.Must(t, json.Unmarshal(text, &results))
	if len(results) != len(allCases) {
		t.Fatalf("there are %d results of %d", len(results), len(allCases))
	}
	for i, r := range results {
		_, hasRatio := r["ratio"]
		if r["case"] != allCases[i].name || r["unit"] == "" || r["callboard"].(float64) <= 0 || r["limit"].(float64) <= 0 || r["ray"] != nil || !hasRatio {
			t.Errorf("bad result %v", r)
		}
		if !strings.Contains(string(output), "| "+allCases[i].name+" ") {
			t.Errorf("the table lacks %s", allCases[i].name)
		}
	}
}

func TestARatioAboveOneMeansBetterInEveryUnit(t *testing.T) {
	for _, c := range allCases {
		r := newResult(c, []float64{9, 2, 1}, []float64{6}, []float64{1})
		if *r.Ratio != 3 || r.ShareOfLimit != 0.5 || (r.Callboard > *r.Ray) != strings.HasSuffix(string(r.Unit), "/s") {
			t.Errorf("%s: Callboard %v and Ray %v %s give the ratio %v, and %v of the limit", c.name, r.Callboard, *r.Ray, r.Unit, *r.Ratio, r.ShareOfLimit)
		}
	}
}

func TestRayIsRefusedWithoutItsNamespaces(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if err := checkIsolation(t.Context()); err == nil || !strings.Contains(err.Error(), "RAY=no") {
		t.Errorf("got %v", err)
	}
}
