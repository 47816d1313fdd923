package store_test

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/worker/store"
)

// holder keeps track of its mappings as an actor does.
type holder map[uint64]uint64

func (h holder) Unmap(segment uint64) { delete(h, segment) }

func (h holder) pass(segment *wire.SegmentFile, _ *os.File) error {
	h[segment.Id] = segment.Capacity
	return nil
}

type lease struct {
	object *store.Object
	want   []byte
}

func TestLeasedFramesStayIntactWithinTheBudget(t *testing.T) {
	const budget = 1 << 20
	rapid.Check(t, func(t *rapid.T) {
		s, actor := store.New("node", budget), &holder{}
		var leases []lease
		var gone []*wire.Frame
		pick := func(t *rapid.T) int {
			if len(leases) == 0 {
				t.Skip()
			}
			return rapid.IntRange(0, len(leases)-1).Draw(t, "lease")
		}
		t.Repeat(map[string]func(*rapid.T){
			"allocate": func(t *rapid.T) {
				want := bytes.Repeat([]byte{rapid.Byte().Draw(t, "fill")}, rapid.IntRange(1, budget/2).Draw(t, "size"))
				used, _ := s.Usage()
				object, err := s.Allocate(len(want))
				if err != nil {
					if wire.AsFailure(err, wire.Internal).Code != wire.Exhausted || int(used)+max(len(want)*5/4, 16<<10) <= budget {
						t.Fatalf("%d bytes beside %d: %v", len(want), used, err)
					}
					return
				}
				copy(object.Bytes(), want)
				if _, err := object.Share(actor, actor.pass); err != nil {
					t.Fatal(err)
				}
				leases = append(leases, lease{object, want})
			},
			"acquire": func(t *rapid.T) {
				held := leases[pick(t)]
				again, err := s.Acquire(held.object.Frame().Segment.Decode())
				if err != nil {
					t.Fatal(err)
				}
				leases = append(leases, lease{again, held.want})
			},
			"release": func(t *rapid.T) {
				at := pick(t)
				object := leases[at].object
				if leases = slices.Delete(leases, at, at+1); !slices.ContainsFunc(leases, func(l lease) bool { return l.object == object }) {
					gone = append(gone, object.Frame())
				}
				store.Release(object)
			},
			"": func(t *rapid.T) {
				for _, l := range leases {
					if !bytes.Equal(l.object.Bytes(), l.want) {
						t.Fatal("a leased frame has changed")
					}
				}
				for _, frame := range gone {
					if _, err := s.Acquire(frame.Segment.Decode()); wire.AsFailure(err, wire.Internal).GetCode() != wire.InputLost {
						t.Fatalf("a view of a released frame gave %v", err)
					}
				}
				mapped := uint64(0)
				for _, capacity := range *actor {
					mapped += capacity
				}
				if mapped > budget {
					t.Fatalf("%d bytes are mapped", mapped)
				}
			},
		})
		s.Close()
		for _, l := range leases {
			store.Release(l.object)
		}
		if used, _ := s.Usage(); used != 0 || len(*actor) != 0 {
			t.Fatalf("%d bytes and %d mappings are left", used, len(*actor))
		}
	})
}

func TestASegmentIsReusedUnderANewGeneration(t *testing.T) {
	s := store.New("node", 1<<20)
	defer s.Close()
	first, _ := s.Allocate(100_000)
	before := first.Frame().Segment
	store.Release(first)
	second, _ := s.Allocate(99_000)
	defer store.Release(second)
	if after := second.Frame().Segment; after.Id != before.Id || after.Generation == before.Generation {
		t.Errorf("%v was followed by %v", before, after)
	}
}
