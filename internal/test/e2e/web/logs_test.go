//go:build slow

package web_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestSlowALogIsReadBothWaysAndFilteredWhole(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	var log strings.Builder
	for line := range 9000 {
		fmt.Fprintf(&log, "line %04d %s\n", line, strings.Repeat(".", 40))
	}
	e.Write("run/metrics.jsonl", `{"step":1}`+"\n")
	e.Write("run/logs/m.0.0.log", "a Needle at the start\n"+log.String())
	b := openBrowser(t)
	b.visit(e.StartHead("view", "run", "--http", "0"), "run=run&page=logs")
	ends := func() (first, last int) {
		lines := b.texts(".log > div > div")
		_, _ = fmt.Sscanf(lines[0]+lines[len(lines)-1], "line %d "+strings.Repeat(".", 40)+"line %d", &first, &last)
		return first, last
	}

	b.sees(".log", "line 8999")
	first, _ := ends()
	b.press("Earlier")
	b.sees(".log", fmt.Sprintf("line %04d", first-1))
	middle, _ := ends()
	b.press("Earlier")
	b.sees(".log", fmt.Sprintf("line %04d", middle-1))
	b.press("Later")
	for range 2 {
		b.sees(".log", fmt.Sprintf("line %04d", middle))
		if from, to := ends(); from != middle || to != first-1 {
			t.Errorf("back and forth gives the lines %d to %d, not %d to %d", from, to, middle, first-1)
		}
		b.do(chromedp.Reload())
	}

	b.fill("Filter this log", "needle")
	b.sees(".toolbar", "1 line in the whole log")
	b.click(".log a")
	b.sees(".log .pointed", "a Needle at the start")
	b.sees(".log", "line 0001")
	b.press("Follow")
	b.sees(".log", "line 8999")
}
