package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// Version is the newest format of commands and snapshots. A new field, or a new meaning of one, needs a new format.
const Version = 2

// ErrNeedsNewerFormat says that a head of a command's own format would miss some of it.
var ErrNeedsNewerFormat = errors.New("the command needs a newer format")

// EncodeCommand returns the log entry for a command, in the format that it names.
func EncodeCommand(c Command) ([]byte, error) {
	entry, err := json.Marshal(c)
	if err == nil && c.Version < Version && !fitsFormat1(entry) {
		return nil, ErrNeedsNewerFormat
	}
	return entry, err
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
