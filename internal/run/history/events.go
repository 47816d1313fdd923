package history

import (
	"encoding/json"
	"time"
)

// Cause is why something failed.
type Cause struct {
	Message string `json:"message,omitempty"`
	// Detail is a stack trace, or the end of a log.
	Detail string `json:"detail,omitempty"`
	// Call names the inputs that a failed call has left in the run folder.
	Call string `json:"call,omitempty"`
}

// Event is a line of events.jsonl.
type Event struct {
	Seq     int64     `json:"seq"`
	Time    time.Time `json:"time"`
	Kind    string    `json:"kind"`
	Step    int64     `json:"step"`
	Attempt int64     `json:"attempt"`
	Cause
}

// The kinds of event.
const (
	EventStarted    = "started"
	EventResumed    = "resumed"
	EventPlaced     = "placed"
	EventWaiting    = "waiting"
	EventFailure    = "failure"
	EventRestart    = "restart"
	EventRollback   = "rollback"
	EventCheckpoint = "checkpoint"
	EventMoved      = "moved"
	EventLeader     = "leader"
	EventDeadline   = "deadline"
	EventError      = "row_error"
	EventWarning    = "warning"
	EventEnded      = "ended"
)

// Outcome is how a run ends.
type Outcome struct {
	State string `json:"state"`
	Cause
	// Invalid says that the config or data was at fault.
	Invalid       bool              `json:"invalid,omitempty"`
	WeightsSHA256 map[string]string `json:"weights_sha256,omitempty"`
	// Weights is the folder under weights/ that a run without checkpoints has left.
	Weights string `json:"weights,omitempty"`
	// Metrics has the form of a step's line, with the figures over all rows of a run that trains nothing, and those of the last evaluation.
	Metrics json.RawMessage `json:"metrics,omitempty"`
}

// The states that a run ends in.
const (
	Succeeded = "succeeded"
	Failed    = "failed"
	Cancelled = "cancelled"
	// Stopped is after a checkpoint, for a later resume.
	Stopped = "stopped"
)
