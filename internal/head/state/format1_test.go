package state

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"time"
)

// Each field is set alone, so one that is added without a word in leastVersion fails here.
func TestEveryFieldThatFormat1LacksNeedsANewerOne(t *testing.T) {
	var command Command
	var try func(path string, v reflect.Value)
	try = func(path string, v reflect.Value) {
		defer v.SetZero()
		switch sample, isLeaf := samples[v.Type()]; {
		case isLeaf:
			v.Set(reflect.ValueOf(sample))
		case v.Kind() == reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			try(path, v.Elem())
			return
		case v.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			try(path, v.Index(0))
			return
		case v.Kind() == reflect.Struct:
			for field, value := range v.Fields() {
				try(path+"."+field.Name, value)
			}
			return
		case v.Kind() == reflect.Map:
			v.Set(reflect.MakeMap(v.Type()))
			v.SetMapIndex(reflect.Zero(v.Type().Key()), filled(v.Type().Elem()))
		default:
			v.Set(filled(v.Type()))
		}
		if entry, _ := json.Marshal(command); fitsFormat1(entry) != (command.leastVersion() == 1) {
			t.Errorf("%s is taken to need format %d", path, command.leastVersion())
		}
	}
	try("Command", reflect.ValueOf(&command).Elem())
}

var samples = map[reflect.Type]any{
	reflect.TypeFor[time.Time](): time.Unix(1, 0).UTC(), reflect.TypeFor[json.RawMessage](): json.RawMessage("1"), reflect.TypeFor[*Submit](): &Submit{},
}

// filled returns a value in which nothing is zero.
func filled(t reflect.Type) reflect.Value {
	v := reflect.New(t).Elem()
	switch t.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			value.Set(filled(field.Type))
		}
	case reflect.Slice:
		v.Set(reflect.Append(v, filled(t.Elem())))
	case reflect.String:
		v.SetString("x")
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(1).Convert(t))
	}
	return v
}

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
