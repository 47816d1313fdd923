package rl

import (
	"math"
	"testing"
)

func TestPreferenceLossAndItsSlopes(t *testing.T) {
	l := PreferenceLoss{CenterWeight: 0.1}
	at := func(chosen, rejected float64) float64 {
		loss, _, _ := l.Compute(chosen, rejected)
		return loss
	}
	for _, c := range []struct{ chosen, rejected, want float64 }{{0, 0, math.Ln2}, {2, 1, 0.3132617 + 0.9}, {-1000, 1000, 2000}, {1000, -1000, 0}} {
		const h = 1e-5
		loss, dChosen, dRejected := l.Compute(c.chosen, c.rejected)
		byChosen := (at(c.chosen+h, c.rejected) - at(c.chosen-h, c.rejected)) / (2 * h)
		byRejected := (at(c.chosen, c.rejected+h) - at(c.chosen, c.rejected-h)) / (2 * h)
		if miss := math.Abs(loss-c.want) + math.Abs(dChosen-byChosen) + math.Abs(dRejected-byRejected); math.IsNaN(miss) || miss > 1e-6 {
			t.Errorf("%v gives %v, with the slopes %v and %v", c, loss, dChosen, dRejected)
		}
	}
}
