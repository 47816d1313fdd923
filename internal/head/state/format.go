package state

import (
	"encoding/json"
	"fmt"
)

// Version is the newest format of commands and snapshots.
const Version = 2

// DecodeCommand reads a log entry.
func DecodeCommand(entry []byte) (Command, error) {
	var c Command
	if err := json.Unmarshal(entry, &c); err != nil {
		return c, err
	}
	if c.Version > Version {
		return c, fmt.Errorf("the log has an entry of format %d, and this release reads %d; upgrade this head", c.Version, Version)
	}
	return c, nil
}

// Decode reads a snapshot.
func Decode(snapshot []byte) (*State, error) {
	s := New()
	if err := json.Unmarshal(snapshot, s); err != nil {
		return nil, err
	}
	if s.Version > Version {
		return nil, fmt.Errorf("the snapshot has format %d, and this release reads %d; upgrade this head", s.Version, Version)
	}
	return s, nil
}
