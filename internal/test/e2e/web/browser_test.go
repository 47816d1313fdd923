//go:build slow

package web_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/callboard/callboard/cluster"
	. "github.com/callboard/callboard/internal/test/harness"
)

// markup would add an element, if a page took it for HTML.
const markup = `"><img class=injected src=x onerror=alert(1)>`

const rewardChart = `figure[data-key='reward/mean']`

// talker adds markup to the quickstart's samples and logs, and holds steps 5 and 25 until a file says to go on.
const talker = `
import os, time
import callboard

class Talker(callboard.Actor):
    @callboard.method(outputs=["remark"])
    def talk(self, prompt: list[str]) -> list[str]:
        print(%[1]q, flush=True)
        step = callboard.current().step
        while step in (5, 25) and not os.path.exists(f"%[2]s/go-on-{step}"):
            time.sleep(0.01)
        return [%[1]q] * len(prompt)
`

func TestSlowABrowserWatchesTheQuickstart(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	script := e.Write("talker.py", fmt.Sprintf(talker, markup, e.Dir))
	run := e.StartHead(append([]string{"run", Config("quickstart.yaml"), "--out", "runs/first", "--http", "0"}, Sets(
		"name='"+markup+"'", "steps=25", fmt.Sprintf("models.talker={actor: 'python:%s:Talker'}", script), "flow.5={call: talker.talk}")...)...)
	b := openBrowser(t)
	root, token := awaitPort(t, run)

	b.do(chromedp.Navigate(root + "#page=runs&filter=first"))
	b.sees("body", "This needs the read-only token")
	if status := evaluate[int](b, "performance.getEntriesByType('navigation')[0].responseStatus"); status != http.StatusUnauthorized {
		t.Errorf("without the token, the page has the status %d", status)
	}
	b.do(chromedp.SendKeys("input", token+"\r"))
	b.await("document.querySelector('input[type=search]')?.value === 'first'")
	b.click("td a")
	b.sees("h1", markup)
	if left := evaluate[string](b, "location.href + document.cookie"); strings.Contains(left, token) {
		t.Errorf("the token is left in %s", left)
	}

	// The curve grows, with no reload.
	b.await("document.querySelector(%q)", rewardChart+"[data-last-step='4']")
	early := b.text(rewardChart + " .value")
	e.Write("go-on-5", "")
	b.await("document.querySelector(%q)", rewardChart+"[data-last-step='24']")
	metrics := e.Folder("runs/first").Metrics()
	late := b.text(rewardChart + " .value")
	for step, shown := range map[int]string{4: early, 24: late} {
		var value float64
		if _, err := fmt.Sscan(shown, &value); err != nil || fmt.Sprintf("%.4g", value) != fmt.Sprintf("%.4g", metrics[step-1]["reward/mean"]) {
			t.Errorf("the chart has %q at step %d, and the file %v", shown, step, metrics[step-1]["reward/mean"])
		}
	}
	if pixels := b.painted(rewardChart + " canvas"); pixels < 200 {
		t.Errorf("the curve has %d pixels", pixels)
	}
	b.sees(".stage", "trainer.train")
	b.sees("h2", "is the slow part")

	var status cluster.Status
	Must(t, json.Unmarshal([]byte(fetch(t, http.StatusOK, root+"api/cluster", token)), &status))
	victim := status.Actors[slices.IndexFunc(status.Actors, func(a cluster.ActorStatus) bool { return a.Model == "reward" && a.Replica == 1 })]
	e.SignalDescendant(victim.PID, syscall.SIGKILL)
	b.sees("li[data-kind=failure]", fmt.Sprintf("reward replica 1 died: its process (pid %d on %s) was killed by SIGKILL", victim.PID, victim.Worker))

	b.press("Log of reward.1.0")
	b.sees(".actors .here", "reward.1.0")
	b.sees(".log .restart.pointed", "A new process starts here")

	b.click("a[href$='page=events']")
	b.sees("li[data-kind=restart]", "restarting reward replica 1")
	b.sees("li[data-kind=started]", markup)
	b.click("a[href$='page=samples']")
	b.sees(".group", markup)
	b.click("a[href$='page=logs']")
	b.press("talker.0.0")
	b.sees("pre.log", markup)
	b.click("a[href$='page=timeline']")
	if pixels := b.painted(".timeline canvas"); pixels < 200 {
		t.Errorf("the timeline has %d pixels", pixels)
	}
	b.click("#to-cluster")
	b.sees("td", "trainer.1.0")
	b.click("#to-runs")
	b.sees("td", markup)

	b.click("td a")
	b.sees(".tile", "Time left")

	// The page sees the last step, though the dashboard ends with the run.
	b.headless = true
	e.Write("go-on-25", "")
	Contains(t, run.Expect(0).Stderr, "view "+e.Path("runs/first"))
	b.sees("#trouble:not(.bad)", "The run has ended")
	for range 2 { // a change of theme draws it all again
		b.sees(".title .pill", "succeeded")
		b.sees(".tile", "25 / 25")
		b.await("document.querySelector(%q)", rewardChart+"[data-last-step='25']")
		b.click("#theme")
	}
	b.press("events")
	b.sees(".empty:not([hidden])", "cannot be read without the head")
	b.click("#to-runs")
	b.sees("tr", "succeeded")

	b.visit(e.StartHead("view", "runs", "--http", "0"), "run=first")
	b.sees("li[data-kind=failure]", "was killed by SIGKILL")
}

func TestSlowARunWhoseHeadIsKilledIsNotShownAsRunning(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	gate := e.Gate("gate", 5, 4)
	run := e.StartHead(append([]string{"run", Config("quickstart.yaml"), "--out", "runs/killed", "--http", "0"}, gate.Flags...)...)
	b := openBrowser(t)
	b.visit(run, "page=runs")
	gate.Await()
	b.sees("tr", "3 / 200")
	b.click("td a")
	b.sees(".tile", "Time left")
	shows := func(state string) {
		b.sees(".title .pill", state)
		if tiles := b.text(".tiles"); strings.Contains(tiles, "Time left") || !strings.Contains(tiles, "3 / 200") {
			t.Errorf("a run that is %s has the figures %s", state, tiles)
		}
		b.click("#to-runs")
		b.sees("td .pill", state)
	}

	b.headless = true
	run.Kill()
	b.sees("#trouble", "does not answer")
	shows("unknown")
	b.visit(e.StartHead("view", "runs", "--http", "0"), "run=killed")
	b.sees(".banner", "--resume")
	shows("interrupted")
}

func TestSlowAPageFollowsARunThroughAChangeOfLeader(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	c := e.WatchedCluster(3, 1)
	leader := c.Leader()
	watched := c.Heads[(slices.Index(c.Heads, leader)+1)%len(c.Heads)]
	gate := e.Gate("gate", 5, 15)
	submit, folder := c.Submit("run", Config("quickstart.yaml"), append(gate.Flags, Sets("steps=30")...)...)
	gate.Await()
	b := openBrowser(t)
	b.visit(watched.Process, "")
	b.await("document.querySelector(%q)", rewardChart+"[data-last-step='14']")

	leader.Kill()
	b.sees("li[data-kind=leader]", "leader")
	gate.Open()
	submit.Expect(0)
	b.sees(".title .pill", "succeeded")
	b.await("document.querySelector(%q)", rewardChart+"[data-last-step='30']")
	for _, step := range []int{14, 15} {
		Contains(t, b.hover(rewardChart, float64(step)/30, fmt.Sprint("step ", step))[1], fmt.Sprintf("reward/mean%.4g", folder.Metrics()[step-1]["reward/mean"]))
	}
	b.click("a[href$='page=samples']")
	b.press("All steps")
	b.sees(".subset", fmt.Sprintf("%d rows of 4 steps", strings.Count(folder.Read("samples.jsonl"), "\n")))
}
