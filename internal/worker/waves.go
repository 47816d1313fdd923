package worker

import (
	"sync/atomic"
	"time"

	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// wavePatience counts from a wave's arrival, so the reply to a call that takes longer is never held.
const wavePatience = 5 * time.Millisecond

type outbox interface {
	Hold(...*rpc.Reply)
	Flush()
}

// wave is the shares of one stage that came in one message. Their replies go back in one too,
// since waking the head for each takes longer than a small call does.
type wave struct {
	outbox outbox
	// left counts the replies to come, and falls below 0 once patience has run out.
	left  atomic.Int64
	timer *time.Timer
}

// waveLength returns how many of the first requests make a wave.
func waveLength(requests []*rpc.Request) int {
	first := requests[0].GetCall().GetId()
	for n, request := range requests {
		if call := request.GetCall(); !call.GetWholeShare() || call.Id.GetStep() != first.GetStep() || call.Id.GetStage() != first.GetStage() {
			return n
		}
	}
	return len(requests)
}

func newWave(outbox outbox, calls int) *wave {
	w := &wave{outbox: outbox}
	w.left.Store(int64(calls))
	w.timer = time.AfterFunc(wavePatience, func() {
		w.left.Store(0)
		outbox.Flush()
	})
	return w
}

func (w *wave) reply(reply *rpc.Reply) {
	failed := reply.Failure != nil
	w.outbox.Hold(reply)
	left := w.left.Add(-1)
	if left == 0 {
		w.timer.Stop()
	}
	if left <= 0 || failed {
		w.outbox.Flush()
	}
}
