// Package debugging_test stops at breakpoints on a pseudo-terminal, shows logs, and makes failed calls again.
package debugging_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func testdata(name string) string {
	return filepath.Join(Root(), "internal/test/e2e/debugging/testdata", name)
}

func actor(name string) string { return fmt.Sprintf("%q", "python:"+testdata("actors.py")+":"+name) }

// onTerminal runs the head command there, and returns the screen. A number among the typed lines is seconds of thought.
func onTerminal(e *Env, code int, typed []any, args ...string) string {
	script, err := json.Marshal(typed)
	Must(e.T, err)
	return e.Start(slices.Concat([]string{Python(), testdata("terminal.py"), string(script), e.Binary("./cmd/head")}, args)...).Expect(code).Stdout
}

func quickstart(out string, stopAt int, more ...string) []string {
	return slices.Concat([]string{"run", Config("quickstart.yaml"), "--out", out}, more, Sets(
		"steps=5", "data.prompts_per_step=4", "retries={infrastructure: 0, user: 0}",
		fmt.Sprintf("models.reward={actor: %s, replicas: 2, config: {stop_at: %d}}", actor("closeness"), stopAt)))
}

func TestABreakpointInARewardOpensPdbAndChangesNothing(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	e.Head(0, quickstart("calm", 0)...)
	// The thinking outlasts the deadline, of this replica's call and of the one that waits for the terminal.
	typed := []any{"p 'step', callboard.current().step, hits <= len(answer)\n", 3.5, "n\n", "print(6 * 7)\n", "c\n", "detach\n"}
	screen := onTerminal(e, 0, typed, quickstart("run", 3, "--set", "flow.1.deadline=3s")...)
	Contains(t, screen, "in step 3, has stopped", "actors.py(", "closeness()", "('step', 3, True)", "return hits / len(answer)", "42\r\n", "5/5")
	if e.Folder("run").RequireWeights(e.Folder("calm").Weights()); len(e.Folder("run").Events("failure", "warning", "deadline")) > 0 {
		t.Errorf("the run has had %v", e.Folder("run").Events())
	}
	e.RequireClean()
}

func TestLeavingPdbSavesTheRun(t *testing.T) {
	for name, line := range map[string]string{"quit": "q\n", "Ctrl-D": "\x04", "Ctrl-C": "\x03"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := NewFast(t)
			Contains(t, onTerminal(e, 1, []any{line}, append(quickstart("run", 3), "--set", "steps=100000")...), "was cancelled", "it is saved up to step")
			e.RequireClean()
		})
	}
}

func TestStartTimeoutWaitsForPdb(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	file := e.Pipeline(2, 2, fmt.Sprintf("models: {reward: {actor: %s, start_timeout: 5s}}\nflow: [{call: reward.score}]\nretries: {infrastructure: 0}", actor("SlowToStart")))
	Contains(t, onTerminal(e, 0, []any{5.5, "secret = 41\n", "c\n"}, "run", file, "--out", "run"), "reward/mean 41")
}

func TestWithoutATerminalABreakpointIsPassedAndLogsAreShown(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	Contains(t, e.Head(2, quickstart("run", 2, "--logs", "rewards")...).Stderr, `did you mean "reward"?`)
	shown := e.Head(0, quickstart("run", 2, "--logs", "reward")...).Stderr
	if strings.Count(shown, "passing the breakpoint at") != 2 || strings.Count(shown, "] scored in step") != 5*4*8 || !strings.Contains(shown, "[reward.1.0] scored in step 5") {
		t.Errorf("the command has shown:\n%s", shown)
	}
	shown = e.Head(0, append(quickstart("run", 2, "--logs", "reward", "--resume"), "--set", "steps=6")...).Stderr
	if strings.Count(shown, "] scored in step") != strings.Count(shown, "] scored in step 6") || !strings.Contains(shown, "scored in step 6") {
		t.Errorf("the resumed command has shown:\n%s", shown)
	}
}

func buggy(e *Env, how, stage string) string {
	return e.Pipeline(12, 4, fmt.Sprintf("models: {reward: {actor: %s, config: {how: %s}, env: {MENDED: %q}}}\nflow: [{call: reward.score, %s}]\nretries: {user: 0}\nsave_rows: true",
		actor("buggy"), how, e.Path("mended"), stage))
}

// suggested returns the args of the command that an error ends with.
func suggested(e *Env, stderr string) []string {
	words := strings.Fields(stderr[strings.LastIndex(strings.TrimSpace(stderr), "\n")+1:])
	if words[0] != e.Binary("./cmd/head") {
		e.T.Fatalf("no command ends the error:\n%s", stderr)
	}
	return words[1:]
}

func TestAFailedCallIsMadeAgainByTheCommandThatTheErrorGives(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	file, run := buggy(e, "raise", ""), e.Folder("run")
	Must(t, os.Chmod(file, 0o600))
	stderr := e.Head(1, "run", file, "--out", "run").Stderr
	again, message := suggested(e, stderr), regexp.MustCompile(`no 6 at [0-9.]+`).FindString(stderr)
	info, err := os.Stat(e.Path("run/failed-call/rows.jsonl"))
	if Must(t, err); run.Read("failed-call/rows.jsonl") != `{"prompt":"6"}`+"\n" || info.Mode() != 0o600 {
		t.Errorf("the call has left %q with the mode %v", run.Read("failed-call/rows.jsonl"), info.Mode())
	}
	Contains(t, e.Head(1, again...).Stderr, "Traceback", "it has failed again", message)
	Contains(t, onTerminal(e, 1, []any{"p 'it is ' + prompt\n", "q\n"}, again...), "buggy()", "it is 6")

	Contains(t, e.Head(1, append(again, "--set", "models.reward.config.how=die")...).Stderr, "exited with code 3")
	e.Write("mended", "")
	Contains(t, e.Head(0, again...).Stdout, `{"reward":`+strings.TrimPrefix(message, "no 6 at ")[:6])
	e.Head(0, "run", file, "--out", "run", "--resume")
	Contains(t, e.Head(2, again...).Stderr, "has no failed call")
	if left, _ := filepath.Glob(e.Path("run/.callboard/calls")); left != nil {
		t.Error("the inputs of other tries are left")
	}
	e.RequireClean()
}

func TestACallThatKillsOrHangsItsActorIsMadeAgain(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	Contains(t, e.Head(1, suggested(e, e.Head(1, "run", buggy(e, "die", ""), "--out", "died").Stderr)...).Stderr, "rows: 1", "exited with code 3")

	p := e.StartHead(suggested(e, e.Head(1, "run", buggy(e, "hang", "deadline: 1s, on_deadline: fail"), "--out", "hung").Stderr)...)
	p.AwaitLog("hanging")
	p.Signal(syscall.SIGINT)
	Contains(t, p.Expect(1).Stderr, "interrupted", "in buggy")
	e.RequireClean()
}

func TestAFailedCallHasItsWeightsAgain(t *testing.T) {
	for _, method := range []string{"look", "train"} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			e := NewFast(t)
			file := e.Pipeline(12, 2, fmt.Sprintf(`models:
  policy: {actor: %s, config: {fail_in: %s}, weights_from: trainer}
  trainer: {actor: %[1]s, config: {fail_in: %[2]s}, trains: true}
flow: [{call: policy.look}, {call: trainer.train}]
retries: {user: 0}
save_rows: true`, actor("Counter"), method))
			p, _ := e.Cluster(1, 2).Submit("run", file)
			stderr := p.Expect(1).Stderr
			Contains(t, stderr, method+" has the count 6.0")
			Contains(t, e.Head(1, suggested(e, stderr)...).Stderr, "loads its weights of step 3", method+" has the count 6.0")
		})
	}
}

func TestAFailedEpisodeIsMadeAgainWithItsPolicy(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	stderr := e.Head(1, "run", e.Pipeline(12, 2, fmt.Sprintf(`models:
  agent: {actor: %s}
  policy: {actor: "builtin:tiny-lm", weights_from: trainer}
  advantage: {actor: "builtin:advantage"}
  trainer: {actor: "builtin:tiny-lm", trains: true}
flow: [{call: agent.run, uses: policy}, {call: advantage.grpo}, {call: trainer.train}]
retries: {user: 0}`, actor("agent"))), "--out", "run", "--set", "data.samples_per_prompt=8").Stderr
	Contains(t, e.Head(1, suggested(e, stderr)...).Stderr, regexp.MustCompile(`the reply was <.*?>`).FindStringSubmatch(stderr)[0])
}
