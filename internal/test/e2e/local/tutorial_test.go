//go:build slow

package local_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestSlowTheTutorialRunsAsItIsWritten(t *testing.T) {
	e := NewFast(t)
	page, err := os.ReadFile(filepath.Join(Root(), "docs", "tutorial.md"))
	Must(t, err)
	script := "set -euo pipefail\ncd \"$1\"\n"
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(page, -1) {
		script += string(block[1])
	}
	// The tutorial gets a home of its own, and keeps this one's caches and registries.
	kept, err := exec.Command("go", "env", "GOCACHE", "GOMODCACHE", "GOENV").Output()
	Must(t, err)
	for i, name := range []string{"GOCACHE", "GOMODCACHE", "GOENV"} {
		e.Vars = append(e.Vars, name+"="+strings.Split(string(kept), "\n")[i])
	}
	config, err := os.UserConfigDir()
	Must(t, err)
	Must(t, os.Mkdir(e.Path("home"), 0o755))
	e.Vars = append(e.Vars, "HOME="+e.Path("home"), "XDG_CONFIG_HOME="+config, "CALLBOARD_PYTHON=", "CALLBOARD_GOFLAGS=") // -trimpath would compile all again

	Contains(t, e.Start("bash", "-c", script, "tutorial", Root()).Expect(0).Stdout, "'response':", "exported trainer", "learning_rate=0.003")
	for run, least := range map[string]float64{"first": 0.7, "falling": 0.7, "numbers": 0.2} {
		if figures := e.Folder("home/sorting/runs/" + run).Summary().Metrics; figures["eval/reward/mean"].(float64) < least {
			t.Errorf("the run %s ends with %v", run, figures)
		}
	}
	Contains(t, e.Folder("home/sorting/runs/falling").Summary().Reason, "stop_when")
}
