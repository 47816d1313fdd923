//go:build slow

package web_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"

	. "github.com/callboard/callboard/internal/test/harness"
)

// failing writes long texts and many scores, and then fails with a long word.
const failing = `
import callboard

def score(response: str) -> dict:
    print("x" * 300)
    if callboard.current().step == 3:
        raise ValueError("/no/spaces" * 20)
    return {"score": len(response), "verdict": response + " is what it wrote" * 9} | {f"part_{n}": len(response) for n in range(6)}
`

// cut lists what is outside the window, or has text outside its own box. The flow and the names of charts and actors may.
const cut = `[...document.querySelectorAll("body *")].filter((element) => {
	const {left, right, width} = element.getBoundingClientRect(), hides = getComputedStyle(element).overflowX !== "visible";
	return width > 0 && !element.closest(".uplot, .key, .name, .flow, .scroll:has(.flow), input, select")
		&& (left < 0 || right > 390.5 || (hides && element.scrollWidth > element.clientWidth + 1));
}).map((element) => element.tagName + "." + element.className)`

func TestSlowEveryPageFitsAPhone(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	e.Run("runs/sound", Config("quickstart.yaml"), Sets("steps=2")...)
	e.Head(1, append([]string{"run", Config("quickstart.yaml"), "--out", "runs/failed"}, Sets("models.reward={actor: 'python:"+e.Write("failing.py", failing)+":score'}")...)...)
	b := openBrowser(t)
	b.do(chromedp.EmulateViewport(390, 800, chromedp.EmulateMobile, chromedp.EmulateTouch))
	fits := func(page string) {
		t.Helper()
		if elements := evaluate[[]string](b, cut); len(elements) > 0 {
			t.Errorf("%s cuts %q", page, elements)
		}
	}

	b.visit(e.WatchedCluster(1, 1).Heads[0].Process, "page=cluster")
	b.sees("#health", "healthy")
	b.sees(".worker", "ready")
	fits("the cluster")
	b.visit(e.StartHead("view", "runs", "--http", "0"), "page=runs")
	b.sees("td", "failed")
	fits("the list")
	b.open("page=compare&run=sound&run=failed")
	b.sees(".differences", "models.reward.actor")
	fits("the comparison")
	for page, last := range map[string]string{
		"overview": ".recent li", "metrics": ".u-over", "timeline": ".timeline canvas", "samples": ".sample", "samples&q=wrote": ".hit", "events": ".events li", "logs": ".log div",
	} {
		b.open("run=failed&page=" + page)
		b.await("document.querySelector(%q)", last)
		evaluate[bool](b, "document.querySelectorAll('details').forEach((fold) => (fold.open = true)), true")
		fits(page)
		if tabs := evaluate[int](b, "new Set([...document.querySelectorAll('.tabs a')].map((tab) => tab.offsetTop)).size"); tabs > 2 {
			t.Errorf("%s has its tabs in %d rows", page, tabs)
		}
	}

	b.open("run=failed")
	b.await("document.querySelector('.recent')?.scrollHeight <= document.querySelector('.recent')?.clientHeight")
	// A tap reads a point, and another one opens its samples.
	x, y := b.spot(rewardChart, 0.5)
	b.do(chromedp.TapXY(x, y))
	b.sees("#tooltip:not([hidden])", "Tap again")
	fits(fmt.Sprintf("the tooltip at %.0f px", x))
	b.do(chromedp.TapXY(x, y))
	b.sees(".subset", "step 1")
	if width := evaluate[int](b, "document.querySelector('[data-column=verdict] .text').clientWidth"); width < 280 {
		t.Errorf("a sample's text is %d px wide", width)
	}
}
