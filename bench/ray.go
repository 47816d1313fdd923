package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// rayPatience is many times what the slowest case takes.
const rayPatience = 5 * time.Minute

// isolated returns a command that has a network with only loopback, and process ids of its own so that nothing outlives it.
func isolated(ctx context.Context, command ...string) *exec.Cmd {
	unshare := []string{"--net", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c", `ip link set lo up && "$@"; exit $?`, "isolated"}
	return exec.CommandContext(ctx, "unshare", append(unshare, command...)...)
}

func checkIsolation(ctx context.Context) error {
	if output, err := isolated(ctx, "true").CombinedOutput(); err != nil {
		return fmt.Errorf("will not start Ray, which contacts cloud metadata addresses, since it cannot have a network of its own: %w: %s"+
			"run as root on Linux with unshare and ip installed, or leave Ray out with RAY=no", err, output)
	}
	return nil
}

// runRay runs one function of python/ray_cases.py. By default Ray asks cloud metadata addresses where it runs,
// reports usage, and finds its address by routing to a public one. Check the settings below for any version but 2.54.
func (b *bench) runRay(ctx context.Context, function string, s settings) (samples []float64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, rayPatience)
	defer cancel()
	home, err := os.MkdirTemp("", "ray") // short, as sockets go in it
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(home)
	// With this file, Ray skips the metadata look-up.
	if err := os.WriteFile(filepath.Join(home, "ray_bootstrap_config.yaml"), []byte("{}\n"), 0o644); err != nil {
		return nil, err
	}
	out := filepath.Join(home, "samples.json")
	encoded, err := json.Marshal(struct {
		settings
		Out string `json:"out"`
	}{s, out})
	if err != nil {
		return nil, err
	}
	cmd := isolated(ctx, b.python, filepath.Join(b.scratch, "python", "ray_cases.py"), function, string(encoded))
	cmd.Env = append(os.Environ(), "HOME="+home, "RAY_TMPDIR="+home, "RAY_USAGE_STATS_ENABLED=0",
		"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0") // on Linux too: the node's address is then 127.0.0.1
	if output, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, output)
	}
	text, err := os.ReadFile(out)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &samples)
	return samples, err
}
