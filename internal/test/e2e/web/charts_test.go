//go:build slow

package web_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	. "github.com/callboard/callboard/internal/test/harness"
)

const (
	evaluationChart = `figure[data-key='eval/reward/mean']`
	chosenChart     = ".chosen figure"
)

// row returns the cells of a setting in the table of differences.
func (b *browser) row(setting string) []string {
	b.t.Helper()
	b.sees(".differences th", setting)
	return evaluate[[]string](b, "[...[...document.querySelectorAll('.differences tr')].find((row) => row.cells[0].textContent === %q).cells].slice(1).map((cell) => cell.textContent)", setting)
}

func TestSlowComparingRuns(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	const aggregation = "flow.trainer.train.args.aggregation"
	e.Run("runs/a", Config("quickstart.yaml"), Sets("steps=2", aggregation+"=token-mean", "models.policy.env.MODE=one")...)
	e.Run("runs/b", Config("quickstart.yaml"), Sets("steps=2", "seed=8", aggregation+"=seq-mean-token-mean", "models.policy.env.MODE=other")...)
	every20 := e.Run("runs/every20", Config("grpo.yaml"), Sets("steps=60")...).Metrics()
	every30 := e.Run("runs/every30", Config("grpo.yaml"), Sets("steps=60", "evaluation.every_steps=30")...).Metrics()
	b := openBrowser(t)
	b.visit(e.StartHead("view", "runs", "--http", "0"), "page=runs")

	// All differences are listed, and those that are secret without their values.
	b.click("input[aria-label='Compare a']")
	b.click("input[aria-label='Compare b']")
	b.isAt("ticked=a", "ticked=b")
	b.do(chromedp.Reload())
	b.press("Compare")
	for setting, want := range map[string][]string{"seed": {"7", "8"}, aggregation: {"token-mean", "seq-mean-token-mean"}, "models.policy.env": {"(hidden A)", "(hidden B)"}} {
		if got := b.row(setting); !slices.Equal(got, want) {
			t.Errorf("%s is shown as %q", setting, got)
		}
	}
	if listed := b.texts(".differences tbody + tbody th"); len(listed) != 3 {
		t.Errorf("the runs are said to differ in %q", listed)
	}

	// A tooltip has only values that its step has.
	b.open("page=compare&run=every20&run=every30&filter=eval/reward/mean")
	value := func(metrics []map[string]float64, step int) string {
		return fmt.Sprintf("%.4g", metrics[step-1]["eval/reward/mean"])
	}
	for step, want := range map[int][]string{
		30: {"every20no value at this step", "every30" + value(every30, 30)},
		40: {"every20" + value(every20, 40), "every30no value at this step"},
	} {
		if got := b.hover(evaluationChart, float64(step)/60, fmt.Sprint("step ", step))[1:3]; !slices.Equal(got, want) {
			t.Errorf("step %d reads %q, not %q", step, got, want)
		}
	}

	// The lines cross a range that has none of their points.
	b.drag(evaluationChart, 44.5/60, 55.5/60)
	b.isAt("zoom=44-56")
	b.sees(evaluationChart, "none in these steps")
	if pixels := b.painted(evaluationChart + " canvas"); pixels < 200 {
		t.Errorf("between two evaluations, the chart has %d pixels", pixels)
	}

	// Unlike runs have a column each, and one that is gone costs only its own.
	b.open("page=compare&run=a&run=every20&run=b")
	b.press("Show all")
	b.await("document.querySelectorAll('.differences tr').length > 30")
	if columns := len(b.texts(".differences thead th")); columns != 4 || evaluate[bool](b, "((box) => box.scrollWidth > box.clientWidth)(document.querySelector('.differences').parentNode)") {
		t.Errorf("the table has %d columns, or is wider than the page", columns)
	}
	Must(t, os.RemoveAll(e.Path("runs/a")))
	for range 2 {
		b.sees(".banner", "a is left out")
		b.await("document.querySelector('.chosen').scrollIntoView(), document.querySelector(%q)", chosenChart+"[data-last-step='60']")
		if got := b.row("seed"); !slices.Equal(got, []string{"unknown", "7", "8"}) {
			t.Errorf("without the first run, the seeds are %q", got)
		}
		b.do(chromedp.Reload())
	}
}

func TestSlowChartsShowEvaluationsAndKeepTheirView(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	metrics := e.Run("grpo", Config("grpo.yaml"), Sets("steps=60")...).Metrics()
	b := openBrowser(t)
	b.visit(e.StartHead("view", "grpo", "--http", "0"), "")

	// The evaluation is beside the reward, and begins with its baseline.
	b.sees(rewardChart+" [data-line='eval/reward/mean'] .value", fmt.Sprintf("%.4g", metrics[59]["eval/reward/mean"]))
	Contains(t, b.hover(rewardChart, 0.002, "step 0, before training")[2], fmt.Sprintf("eval/reward/mean%.4g", metrics[0]["baseline/reward/mean"]))
	b.click("a[href$='page=metrics']")
	b.sees("h2", "eval")
	if sections := b.texts("h2"); slices.Contains(sections, "baseline") {
		t.Errorf("the sections are %q", sections)
	}

	// Any metrics share a chart.
	b.fill("Add a metric", "trainer/grad_norm")
	b.sees(chosenChart, "trainer/grad_norm")
	b.click("[aria-label='Remove eval/reward/mean']")
	b.await("document.querySelectorAll('.chosen .entry').length === 2")
	b.fill("Filter metrics", "entropy")
	b.sees(chosenChart+" .value", fmt.Sprintf("%.4g", metrics[59]["trainer/grad_norm"]))
	b.drag(chosenChart, 10.5/60, 49.5/60)
	b.isAt("zoom=10-50", "filter=entropy")
	holds := func() {
		t.Helper()
		b.sees("button.zoomed", "Steps 10 to 50")
		b.sees(chosenChart+" .value", fmt.Sprintf("%.4g", metrics[49]["trainer/grad_norm"]))
		got := evaluate[string](b, "[document.querySelector('input[type=search]').value, ...[...document.querySelectorAll('.key')].map((key) => key.title)].join(' ')")
		if got != "entropy reward/mean trainer/grad_norm trainer/entropy" {
			t.Errorf("the page has %s", got)
		}
	}
	holds()
	b.do(chromedp.Reload())
	holds()
	b.click("#theme")
	holds()

	// A point leads to its step's samples, and Back to the same view.
	b.hover(chosenChart, 0.5, "step 30")
	b.do(chromedp.MouseClickXY(b.spot(chosenChart, 0.5)))
	b.sees(".subset", "rows at the end of step 30")
	b.press("Older")
	b.sees(".step", "Step 20")
	b.do(chromedp.Reload())
	b.sees(".step", "Step 20")
	evaluate[bool](b, "history.go(-2), true")
	holds()

	// A double click only zooms out.
	x, y := b.spot(chosenChart, 0.5)
	b.do(chromedp.MouseClickXY(x, y), chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
	b.sees(chosenChart+" .value", fmt.Sprintf("%.4g", metrics[59]["trainer/grad_norm"]))
	evaluate[bool](b, "history.back(), true")
	holds()
	b.press("overview")
	b.sees("h2 button.zoomed", "Steps 10 to 50")

	b.open("run=grpo&page=samples&step=33")
	if b.sees(".subset", "Step 33 has none"); !strings.Contains(b.text(".step"), "30") {
		t.Errorf("the nearest to step 33 is %s", b.text(".step"))
	}
}
