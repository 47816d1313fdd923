package simulation

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// requireCaught makes sure that the checks notice a defence that is missing, and not only by waiting.
func requireCaught(t *testing.T, newTamper func() func(*life, *rpc.Request) *rpc.Request) {
	t.Helper()
	for seed := range uint64(2000) {
		w := schedule(seed, func(w *world) { w.tamper = newTamper() })
		if v := w.violation; v != nil && (v.kind == safety || v.kind == adoption) && schedule(seed, func(*world) {}).violation == nil {
			t.Logf("seed %d breaks %s: %s", seed, v.kind, v.message)
			return
		}
	}
	t.Error("no schedule broke a promise of safety or adoption")
}

// withoutDeduplication makes each delivery of a call look like a new one.
func withoutDeduplication(keepVersions bool) func() func(*life, *rpc.Request) *rpc.Request {
	return func() func(*life, *rpc.Request) *rpc.Request {
		return func(l *life, request *rpc.Request) *rpc.Request {
			if !request.GetCall().GetMutates() {
				return request
			}
			request = proto.CloneOf(request)
			call := request.GetCall()
			if call.Id.Iteration = int64(l.nextSerial()); !keepVersions {
				call.StateVersion = nil
			}
			return request
		}
	}
}

func TestTheChecksFailWithoutDeduplication(t *testing.T) {
	t.Run("versions refuse the repeat, which costs a rollback", func(t *testing.T) { requireCaught(t, withoutDeduplication(true)) })
	t.Run("without versions either, an update is applied twice", func(t *testing.T) { requireCaught(t, withoutDeduplication(false)) })
}

// A deposed leader's requests pass for the newest leader's.
func TestTheChecksFailWithoutFencing(t *testing.T) {
	requireCaught(t, func() func(*life, *rpc.Request) *rpc.Request {
		type ledgerOf struct {
			*life
			run string
		}
		newest := map[ledgerOf]*rpc.Request{}
		return func(l *life, request *rpc.Request) *rpc.Request {
			last := newest[ledgerOf{l, request.Run}]
			if request.Term < last.GetTerm() {
				request = proto.CloneOf(request)
				request.Term, request.Attempt, request.Id = last.Term, last.Attempt, last.Id
			} else if request.Term > last.GetTerm() || request.Id > last.GetId() {
				newest[ledgerOf{l, request.Run}] = request
			}
			return request
		}
	})
}
