package shipping_test

import (
	"regexp"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestHelpAndHintsFollowTheNameThatWasTyped(t *testing.T) {
	t.Parallel()
	e := installed(t)
	help := sh(e, `callboard-head --help; callboard-worker --help
		for command in $(callboard-head __completeNoDesc "" | grep -v :); do callboard-head help $command; done`)
	Contains(t, help, "\n  callboard-head completion bash >", "\n  callboard-head cancel r1", "\n  callboard-worker --head")
	if bare := regexp.MustCompile("(?m)(^ +|['`(])(head|worker) [a-z-].*").FindString(help); bare != "" {
		t.Errorf("the help has a bare name in %q", bare)
	}

	// A pasted hint must not run the system's head.
	head := e.Binary("./cmd/head")
	Contains(t, e.Head(2, "run").Stderr, "See '"+head+" run --help'")
	Contains(t, e.Head(0, "init", "my demo").Stdout, head+" run 'my demo/quickstart.yaml'")
	Contains(t, e.Head(2, "completion", "bash").Stderr, "callboard-head")
}

func TestInitWritesTheSchemaThatItsPipelineNames(t *testing.T) {
	t.Parallel()
	sh(installed(t), `callboard-head init demo; cd demo
		callboard-head schema | cmp - "$(sed -n '1s/^# yaml-language-server: $schema=//p' quickstart.yaml)"`)
}

func TestCompletionKnowsKeysAndTheCluster(t *testing.T) {
	t.Parallel()
	c := installed(t).Cluster(1, 1)
	c.Vars = append(c.Vars, "CALLBOARD_HEAD="+c.Addresses())
	c.Client(0, "submit", Config("score.yaml"), "--out", "run")
	set := "run " + Config("quickstart.yaml") + " --set "
	for line, want := range map[string]string{
		set + "mod":               "models.",
		set + "models.policy.rep": "models.policy.replicas=",
		set + "flow.1.ro":         "flow.1.route=",
		"run nowhere --set ":      "",
		"serve --log-level ":      "debug info warn error",
		"logs ":                   "r1",
		"cancel r1 ":              "",
		"drain ":                  c.Workers[0].Addr,
		"remove-head ":            c.Heads[0].Addr,
		"logs --head nonsense ":   "",
	} {
		offered, _, _ := strings.Cut("\n"+c.Head(0, append([]string{"__completeNoDesc"}, strings.Split(line, " ")...)...).Stdout, "\n:")
		if got := strings.Join(strings.Fields(offered), " "); got != want {
			t.Errorf("%q is completed with %q, not %q", line, got, want)
		}
	}

	Contains(t, c.Client(1, "status", "--min-workers", "2").Stdout, "degraded", "1 of 2 workers are ready")
	Contains(t, c.Head(0, "ping", "--ready", c.Workers[0].Addr).Stdout, "a worker that has joined")
	Contains(t, c.Head(3, "ping", c.Heads[0].Addr, "--token-file", c.Write("other", "another cluster's token")).Stderr, "does not match")
	Contains(t, c.Head(2, "ping", "nonsense").Stderr, "HOST:PORT")
}
