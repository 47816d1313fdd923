package state

import (
	"bytes"
	"encoding/json"
)

// fitsFormat1 reports whether a head of format 1, which drops the fields that it does not know, gets all of an entry.
func fitsFormat1(entry []byte) bool {
	// Both sides are read back, since that mends text which is not UTF-8.
	return bytes.Equal(through[Command](through[command1](entry)), through[Command](entry))
}

// through returns what is left of an entry that has been read into a T.
func through[T any](entry []byte) []byte {
	var value T
	_ = json.Unmarshal(entry, &value) // what does not fit is left out, which is the point
	kept, _ := json.Marshal(value)
	return kept
}

// whole is a value without named fields, which every format keeps as it is.
type whole = *json.RawMessage

// command1 has the fields of format 1, and never changes. It leaves out Submit: a plan
// from this release means more than a head of format 1 can tell, whichever fields it has.
type command1 struct {
	Version, Time, Term, Found, Run, Attempt, Move, Stop, End whole

	NodeUp *struct {
		Address, Incarnation, State, Labels, CPUs, Memory, Links whole

		GPUs []struct{ UUID, Model, Memory, Simulated, Unhealthy whole }
	} `json:"node_up"`
	NodeDown *struct{ Address, Incarnation, State, Reason whole } `json:"node_down"`
	Place    *struct {
		Slots map[string][]struct{ Node, GPUs whole }
	}
	Wait   *struct{ Reason, Yield whole }
	Commit *struct {
		Step, Cursor, Metrics, Down whole

		Timing *struct {
			Step, Time, Seconds, Rows, Tokens whole

			DataSeconds whole `json:"data_seconds"`
			GPUMemory   whole `json:"gpu_memory"`
			Stages      map[string]struct{ Seconds, Share whole }
			Models      map[string]struct{ Idle whole }
		}
	}
	Checkpointed *struct {
		Name, Step, Attempt, Cursor whole

		Models map[string]struct {
			Replicas, Ranks whole
			OldestWeights   whole `json:"oldest_weights"`
		}
	}
	Damaged *struct{ Message, Detail whole }
	Fault   *struct {
		Blame, Recoveries whole

		Groups []struct{ Index, Generation whole }
		Cause  struct{ Message, Detail whole }
	}
	Note   *struct{ Seq, Time, Kind, Step, Attempt, Message, Detail whole }
	Decide *struct {
		State, Message, Detail, Invalid whole

		WeightsSHA256 whole `json:"weights_sha256"`
	}
}
