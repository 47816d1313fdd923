package actortest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/actor/dispatch"
	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type recorder struct {
	A, B int
	log  []string
}

func (r *recorder) SetDefaults() { r.A, r.B = 1, 1 }

func (r *recorder) Setup(context.Context) error {
	r.log = append(r.log, fmt.Sprint("setup ", r.A, r.B))
	return nil
}

func init() {
	dispatch.Register(dispatch.Actor{Name: "recorder", New: func() any { return new(recorder) }, Methods: []dispatch.Method{{
		Method:  spec.Method{Name: "note"},
		NewArgs: func() any { return new(struct{ Text string }) },
		Invoke: func(ctx context.Context, self any, call *dispatch.Call) error {
			r := self.(*recorder)
			r.log = append(r.log, fmt.Sprint(call.Args, actor.Current(ctx).Rows.Len(), actor.Current(ctx).Step))
			return nil
		},
	}}})
}

func TestBuildAndCallActAsAWorker(t *testing.T) {
	ctx := actortest.Context(t.Context(), actortest.Options{Call: actor.Call{Step: 7}})
	r, err := actortest.Build[recorder](ctx, map[string]any{"b": 2})
	if err != nil {
		t.Fatal(err)
	}
	rows, _ := batching.NewWithRows(batching.NumberedRows(3), nil)
	for _, input := range []*batching.Batch{rows, nil} {
		if _, err := actortest.Call(ctx, r, "note", input, map[string]any{"text": "hi"}); err != nil {
			t.Fatal(err)
		}
	}
	if want := []string{"setup 1 2", "&{hi} 3 7", "&{hi} 0 7"}; !slices.Equal(r.log, want) {
		t.Errorf("got %q, want %q", r.log, want)
	}
	if _, err := actortest.Build[recorder](ctx, map[string]any{"c": 2}); err == nil {
		t.Error("an unknown key was accepted")
	}
}

func TestRanksFormReplicas(t *testing.T) {
	got := make([]string, 4)
	err := actortest.Group(t.Context(), slices.Repeat([]actortest.Options{{RanksPerReplica: 2}}, 4), func(ctx context.Context, rank int) error {
		p := actor.CurrentProcess(ctx)
		got[rank] = fmt.Sprintf("%d/%d %d/%d %d/%d", p.Rank, p.WorldSize, p.Replica, p.Replicas, p.RankInReplica, p.RanksPerReplica)
		return nil
	})
	if want := []string{"0/4 0/2 0/2", "1/4 0/2 1/2", "2/4 1/2 0/2", "3/4 1/2 1/2"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestARankThatLeavesNeverHangsTheOthers(t *testing.T) {
	for want, result := range map[string]error{"out of memory": errors.New("out of memory"), "another rank returned": nil} {
		err := actortest.Group(t.Context(), make([]actortest.Options, 3), func(ctx context.Context, rank int) error {
			if rank == 1 {
				return result
			}
			return actor.Barrier(ctx)
		})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
