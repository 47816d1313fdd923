package guessing_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/callboard/callboard/internal/builtin/guessing"
)

func TestTheGameKeepsItsStateInColumns(t *testing.T) {
	game := guessing.Game{Higher: ">", Lower: "<", Unreadable: "?", MissCost: 0.25}
	move := guessing.Move{Action: []string{"-7", "Not 5, so 12.", "five", "0-5"}, Secret: []int64{5, 5, 5, 5}}
	first, err := game.Step(t.Context(), move)
	want := guessing.State{Observation: []string{">", "<", "?", ""}, Done: []bool{false, false, false, true}, Reward: []float32{0, 0, 0, 1}, Guesses: []int32{1, 1, 1, 1}}
	if diff := cmp.Diff(want, first); err != nil || diff != "" {
		t.Fatalf("%v\n%s", err, diff)
	}
	move.Action[0], move.Guesses = "5", first.Guesses
	if second, err := game.Step(t.Context(), move); err != nil || second.Reward[0] != 0.75 || second.Guesses[0] != 2 {
		t.Errorf("got %+v (%v)", second, err)
	}
}
