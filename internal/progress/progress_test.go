package progress_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/callboard/callboard/internal/progress"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// update has the steps from first to last of a run of 40, each with its number as its reward.
func update(attempt, first, last int64) *rpc.RunUpdate {
	u := &rpc.RunUpdate{Status: &rpc.RunStatus{Attempt: attempt, Step: last, Steps: 40}}
	for step := first; step <= last; step++ {
		u.Metrics = append(u.Metrics, fmt.Appendf(nil, `{"step":%d,"data/rows":8,"reward/mean":%[1]d,"m/loss":"NaN","other/mean":1}`, step))
	}
	return u
}

func TestAveragesGoOnAcrossResumesLeadersAndRollbacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		printer := progress.New(&out)
		for _, u := range []*rpc.RunUpdate{update(1, 1, 20), update(1, 21, 21), update(1, 1, 22), update(2, 1, 4), update(2, 5, 6)} {
			time.Sleep(time.Second)
			printer.Show(u)
		}
		want := `step 20/40  reward/mean 15.500  m/loss NaN
step 22/40  reward/mean 17.500  m/loss NaN  1 s/step  8 rows/s  18s left
step  4/40  reward/mean 2.500  m/loss NaN
step  6/40  reward/mean 3.500  m/loss NaN  0.5 s/step  16 rows/s  17s left
`
		if out.String() != want {
			t.Errorf("got:\n%s", out.String())
		}
	})
}
