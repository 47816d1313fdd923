package advantage_test

import (
	"math"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/builtin/advantage"
)

func TestGroupsAreFoundByID(t *testing.T) {
	rows := batching.Rows{IDs: []batching.RowID{1, 2, 3, 4}, Groups: []batching.GroupID{7, 8, 7, 8}}
	input, err := batching.NewWithRows(rows, map[string]batching.Column{"reward": batching.FromScalars([]float64{1, 3, 0, 3})})
	if err != nil {
		t.Fatal(err)
	}
	ctx := actortest.Context(t.Context(), actortest.Options{})
	for _, c := range []struct {
		method string
		args   map[string]any
		want   []float32
	}{
		{"grpo", nil, []float32{math.Sqrt2 / 2, 0, -math.Sqrt2 / 2, 0}},
		{"grpo", map[string]any{"normalize": false}, []float32{0.5, 0, -0.5, 0}},
		{"rloo", nil, []float32{1, 0, -1, 0}},
	} {
		output, err := actortest.Call(ctx, new(advantage.Advantage), c.method, input, c.args)
		if err != nil {
			t.Fatal(err)
		}
		column, _ := output.Column("advantage")
		got, err := batching.AsScalars[float32](column)
		if diff := cmp.Diff(c.want, got, cmpopts.EquateApprox(0, 1e-5)); err != nil || diff != "" {
			t.Errorf("%s %v: %v\n%s", c.method, c.args, err, diff)
		}
	}
	if _, err := actortest.Call(ctx, new(advantage.Advantage), "grpo", input, map[string]any{"epsilon": -1}); err == nil {
		t.Error("a negative epsilon was accepted")
	}
}
