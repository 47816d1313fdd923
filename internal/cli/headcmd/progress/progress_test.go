package progress_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli/headcmd/progress"
)

// update has the steps from first to last of a run of 40, each with its number as its reward.
func update(attempt, first, last int64) *rpc.RunUpdate {
	u := &rpc.RunUpdate{Status: &rpc.RunStatus{Attempt: attempt, Step: last, Steps: 40}}
	for step := first; step <= last; step++ {
		u.Metrics = append(u.Metrics, fmt.Appendf(nil, `{"step":%d,"data/rows":8,"reward/mean":%[1]d,"m/loss":"NaN","other/mean":1}`, step))
		u.Timings = append(u.Timings, fmt.Appendf(nil, `{"step":%d,"seconds":0.5,"data_seconds":0.01,"rows":8,"tokens":8000,"gpu_memory":1073741824}`, step))
	}
	return u
}

func TestAveragesGoOnAcrossResumesLeadersAndRollbacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		printer := progress.New(&out, func() int { return 0 })
		for _, u := range []*rpc.RunUpdate{update(1, 1, 20), update(1, 21, 21), update(1, 1, 22), update(2, 1, 4), update(2, 5, 6)} {
			time.Sleep(time.Second)
			printer.Show(u)
		}
		const rates = "  m/loss NaN  500ms/step (data 10ms)  16 samples/s  16k tokens/s  GPU 1.0 GiB  "
		want := "step 20/40  reward/mean 15.500" + rates + "10s left\n" + "step 22/40  reward/mean 17.500" + rates + "9s left\n" +
			"step  4/40  reward/mean 2.500" + rates + "18s left\n" + "step  6/40  reward/mean 3.500" + rates + "17s left\n"
		if out.String() != want {
			t.Errorf("got:\n%s", out.String())
		}
	})
}

func TestATerminalGetsOneLineThatFits(t *testing.T) {
	for _, width := range []int{20, 80, 200} {
		var out strings.Builder
		printer := progress.New(&out, func() int { return width })
		u := update(1, 1, 20)
		u.Events = [][]byte{[]byte(`{"kind":"failure","message":"a \u001b[2Jreplica died"}`)}
		printer.Show(u)
		event, bar, _ := strings.Cut(strings.ReplaceAll(out.String(), "\r\x1b[K", ""), "\n")
		if event != "failure: a \ufffd[2Jreplica died" || utf8.RuneCountInString(bar) >= width || !strings.Contains(bar, "20/40") || strings.Contains(bar, "tokens/s") != (width == 200) {
			t.Errorf("in %d columns: %q", width, out.String())
		}
	}
}
