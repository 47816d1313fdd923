package runfolder

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/callboard/callboard/internal/base/files"
)

const pinsName = "attempt-%d.json"

// Pins is what a run was started or resumed with. It holds from that attempt until the next resume.
type Pins struct {
	Version int    `json:"version"`
	Release string `json:"release"`
	// Archive is the name of the sources' copy; see [BundleFile].
	Archive string `json:"archive,omitempty"`
	// Code has each file's SHA-256. Paths inside the working folder are relative to it.
	Code map[string]string `json:"code"`
	// Data is by the pipeline's key: data, and evaluation.data.
	Data   map[string]DataPin  `json:"data"`
	Models map[string]ModelPin `json:"models"`
	// Length is zero in a record of a release that kept none.
	Length Length `json:"length,omitzero"`
}

// Length is the number of steps that a run's actors are told, and what it was counted from.
type Length struct {
	Steps          int64 `json:"steps"`
	MaxSteps       int64 `json:"max_steps"`
	MaxPrompts     int64 `json:"max_prompts"`
	PromptsPerStep int64 `json:"prompts_per_step"`
}

// DataPin identifies a dataset.
type DataPin struct {
	Path    string `json:"path"`
	Records int64  `json:"records"`
	Digest  string `json:"digest"`
	// Commits has the commit that was read for each OWNER/NAME@REVISION on the hub.
	Commits map[string]string `json:"commits,omitempty"`
}

// ModelPin is what a model's actor ran on.
type ModelPin struct {
	Packages map[string]string `json:"packages,omitempty"`
	// BaseModel is the digest of the folder that it started from, and HubRevision the commit if it came from the hub.
	BaseModel   string `json:"base_model,omitempty"`
	HubRevision string `json:"hub_revision,omitempty"`
}

func pinsFile(out string, attempt int64) string {
	return filepath.Join(out, privateDir, "pins", fmt.Sprintf(pinsName, attempt))
}

// pinnedAttempt returns the last attempt up to limit that has a record, or -1.
func pinnedAttempt(out string, limit int64) int64 {
	entries, _ := os.ReadDir(filepath.Dir(pinsFile(out, 0))) // a folder of an earlier release has none
	last := int64(-1)
	for _, entry := range entries {
		var attempt int64
		if _, err := fmt.Sscanf(entry.Name(), pinsName, &attempt); err == nil && attempt <= limit {
			last = max(last, attempt)
		}
	}
	return last
}

// WritePins records what a run is about to start with. The names and digests of private files are in it, so it is private.
func WritePins(out string, attempt int64, pins *Pins) error {
	pins.Version = Version
	path := pinsFile(out, attempt)
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	// Later records are of attempts that have left nothing, and whose numbers will be used again.
	for err == nil && pinnedAttempt(out, math.MaxInt64) > attempt {
		err = os.Remove(pinsFile(out, pinnedAttempt(out, math.MaxInt64)))
	}
	if err != nil {
		return err
	}
	text, _ := json.MarshalIndent(pins, "", "  ") // it holds only text and numbers
	return files.Write(files.Private, path, filepath.Dir(path), append(text, '\n'))
}

// ErrNoPins means that the folder does not say what an attempt ran with.
var ErrNoPins = errors.New("it has no record of its code and data")

// ReadPins returns what an attempt ran with.
func ReadPins(out string, attempt int64) (*Pins, error) {
	if attempt = pinnedAttempt(out, attempt); attempt < 0 {
		return nil, ErrNoPins
	}
	var pins Pins
	if err := files.ReadJSON(pinsFile(out, attempt), &pins); err != nil {
		return nil, fmt.Errorf("its record of its code and data, %s, is unreadable: %w", pinsFile(out, attempt), err)
	}
	return &pins, nil
}
