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

	b.do(chromedp.Navigate(root))
	b.sees("body", "This needs the read-only token")
	if status := evaluate[int](b, "performance.getEntriesByType('navigation')[0].responseStatus"); status != http.StatusUnauthorized {
		t.Errorf("without the token, the page has the status %d", status)
	}
	b.do(chromedp.Navigate(root + "?token=" + token))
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

	b.click("a[href$='page=events']")
	b.sees("li[data-kind=restart]", "restarting reward replica 1")
	b.sees("li[data-kind=started]", markup)
	b.click("a[href$='page=samples']")
	b.sees("table.samples td", markup)
	b.click("a[href$='page=logs']")
	b.sees("pre.log", markup)
	b.click("a[href$='page=timeline']")
	if pixels := b.painted(".timeline canvas"); pixels < 200 {
		t.Errorf("the timeline has %d pixels", pixels)
	}
	b.click("#to-cluster")
	b.sees("td", "trainer.1.0")
	b.click("#to-runs")
	b.sees("td", markup)

	e.Write("go-on-25", "")
	Contains(t, run.Expect(0).Stderr, "view "+e.Path("runs/first"))
	b.await("document.querySelector('#trouble').textContent.includes('does not answer')")

	// The same pages show finished runs, and compare them.
	e.Write("runs/second/metrics.jsonl", `{"step":1,"reward/mean":0.5}`+"\n"+`{"step":40,"reward/mean":0.9}`+"\n")
	e.Write("runs/second/config.yaml", "steps: 40\n")
	root, _ = awaitPort(t, e.StartHead("view", "runs", "--http", "0"))
	b.do(chromedp.Navigate(root + "?token=" + token))
	b.sees("tr", "succeeded")
	b.click("input[aria-label='Compare first']")
	b.click("input[aria-label='Compare second']")
	b.click("button.primary")
	b.sees("th", "steps")
	b.await("document.querySelector(%q)", rewardChart+"[data-last-step='40']")
	b.click("a[href='#run=first']")
	b.sees("li[data-kind=failure]", "was killed by SIGKILL")
}
