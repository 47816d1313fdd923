package worker

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

type countingOutbox struct{ held, sent atomic.Int64 }

func (o *countingOutbox) Hold(replies ...*rpc.Reply) { o.held.Add(int64(len(replies))) }
func (o *countingOutbox) Flush()                     { o.sent.Add(o.held.Swap(0)) }

func TestAWaveHoldsRepliesOnlyForAMoment(t *testing.T) {
	type event struct {
		reply *rpc.Reply // or else patience runs out
		sent  int
	}
	done, failed := &rpc.Reply{}, &rpc.Reply{Failure: wire.Failf(wire.User, "no")}
	for name, events := range map[string][]event{
		"all are quick": {{done, 0}, {done, 0}, {done, 3}},
		"two are slow":  {{done, 0}, {nil, 1}, {done, 1}, {done, 1}},
		"one fails":     {{done, 0}, {failed, 2}, {done, 1}},
	} {
		synctest.Test(t, func(t *testing.T) {
			outbox := &countingOutbox{}
			w := newWave(outbox, 3)
			for i, e := range events {
				if e.reply == nil {
					time.Sleep(wavePatience) // on the test's own clock
				} else {
					w.reply(e.reply)
				}
				synctest.Wait()
				if got := int(outbox.sent.Swap(0)); got != e.sent {
					t.Errorf("%s: event %d sent %d replies, not %d", name, i, got, e.sent)
				}
			}
		})
	}
}

func TestAWaveIsTheWholeSharesOfOneStageAndStep(t *testing.T) {
	call := func(step int64, stage string, whole bool) *rpc.Request {
		return &rpc.Request{Order: &rpc.Request_Call{Call: &rpc.Call{Id: &rpc.CallID{Step: step, Stage: stage}, WholeShare: whole}}}
	}
	share := call(1, "a", true)
	for i, other := range []*rpc.Request{call(2, "a", true), call(1, "b", true), call(1, "a", false), {}} {
		if n := waveLength([]*rpc.Request{share, share, other, share}); n != 2 {
			t.Errorf("case %d has a wave of %d", i, n)
		}
	}
}
