package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/callboard/callboard/internal/run/history"
)

// Version is the newest format of commands and snapshots. A new field, or a new meaning of one, needs a new format.
const Version = 2

// ErrNeedsNewerFormat says that a head of a command's own format would miss some of it.
var ErrNeedsNewerFormat = errors.New("the command needs a newer format")

// EncodeCommand returns the log entry for a command, in the format that it names.
func EncodeCommand(c Command) ([]byte, error) {
	if max(c.Version, 1) < c.leastVersion() {
		return nil, ErrNeedsNewerFormat
	}
	return json.Marshal(c)
}

// leastVersion returns the first format that has all of the command. A head of format 1 drops
// the fields that it does not know, and would take a plan of this release to mean less than it does.
func (c Command) leastVersion() int {
	givesUp := c.Commit != nil && c.Commit.GivenUp != history.GivenUp{} || c.Checkpointed != nil && c.Checkpointed.GivenUp != history.GivenUp{}
	stands := c.Commit != nil && !c.Commit.Standing.IsZero() || c.Checkpointed != nil && (c.Checkpointed.OnlyBest || !c.Checkpointed.Standing.IsZero())
	namesCall := c.Note != nil && c.Note.Call != "" || c.Damaged != nil && c.Damaged.Call != "" || c.Fault != nil && c.Fault.Cause.Call != "" || c.Decide != nil && c.Decide.Call != ""
	if givesUp || stands || namesCall || c.Submit != nil || c.Gone != "" || len(c.Retired) > 0 || c.WindUp != nil || c.Decide != nil && (c.Decide.Weights != "" || c.Decide.Metrics != nil) {
		return 2
	}
	return 1
}

// DecodeCommand reads a log entry.
func DecodeCommand(entry []byte) (c Command, _ error) {
	err := decode("command", entry, &c, &c.Version)
	return c, err
}

// Decode reads a snapshot.
func Decode(snapshot []byte) (*State, error) {
	s := New()
	if err := decode("snapshot", snapshot, s, &s.Version); err != nil {
		return nil, err
	}
	return s, nil
}

// decode refuses whatever it would have to leave out.
func decode(what string, data []byte, into any, version *int) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(into); {
	case *version > Version:
		return fmt.Errorf("the %s has format %d, and this release reads up to %d; upgrade this head", what, *version, Version)
	case err != nil:
		return fmt.Errorf("this release cannot read the %s (%w); upgrade this head to the release of the others", what, err)
	}
	return nil
}
