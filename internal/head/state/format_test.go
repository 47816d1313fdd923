package state

import (
	"errors"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/timeline"
)

func TestWhatRunsNeedFitsTheFirstFormat(t *testing.T) {
	cause := history.Cause{Message: "not UTF-8: \xff <&>", Detail: "d"}
	timing := &timeline.Step{
		Step: 1, Seconds: 0.1, DataSeconds: 1e-9, Rows: 1, Tokens: 1, GPUMemory: 1,
		Stages: map[string]timeline.Stage{"s": {Seconds: 1, Share: 1}}, Models: map[string]timeline.Model{"m": {Idle: 1}},
	}
	entry, err := EncodeCommand(Command{
		Version: 1, Term: 1<<63 + 1, Found: "f", Run: "r1", Attempt: 1, Move: true, Stop: true, End: true,
		NodeUp: &Node{
			Address: "a", Incarnation: 1<<63 + 1, State: Ready, Labels: map[string]string{"k": "v"}, CPUs: 1, Memory: 1, Links: []int{1},
			GPUs: []GPU{{UUID: "u", Model: "m", Memory: 1, Simulated: true, Unhealthy: "u"}},
		},
		NodeDown:     &NodeDown{Address: "a", Incarnation: 1, State: Lost, Reason: "r"},
		Place:        &Place{Slots: map[int][]Slot{3: {{Node: "a", GPUs: []int{0}}}}},
		Wait:         &Wait{Reason: "r", Yield: true},
		Commit:       &Commit{Step: 1, Cursor: 1, Metrics: []byte(`{"step":1,"any":"NaN"}`), Timing: timing, Down: []int{1}},
		Checkpointed: &history.Checkpoint{Name: "n", Step: 1, Attempt: 1, Cursor: 1, Models: map[string]history.SavedModel{"m": {Replicas: 1, Ranks: 1, OldestWeights: 1}}},
		Damaged:      &cause,
		Fault:        &Fault{Groups: []FailedGroup{{Index: 1, Generation: 1}}, Blame: User, Cause: cause, Recoveries: 1},
		Note:         &history.Event{Seq: 1, Kind: history.EventWarning, Step: 1, Attempt: 1, Cause: cause},
		Decide:       &history.Outcome{State: history.Failed, Cause: cause, Invalid: true, WeightsSHA256: map[string]string{"m": "0"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := DecodeCommand(entry); err != nil {
		t.Error(err)
	}
	if _, err := EncodeCommand(Command{Version: 1, Submit: &Submit{}}); !errors.Is(err, ErrNeedsNewerFormat) {
		t.Errorf("a submission got %v", err)
	}
}

func TestAnUnknownFieldOfASnapshotIsRefused(t *testing.T) {
	_, err := Decode([]byte(`{"version":1,"runs":{"r1":{"groups":[{"retired":true}]}}}`))
	if err == nil || !strings.Contains(err.Error(), `"retired"`) {
		t.Errorf("got the error %v", err)
	}
}
