// Package runfolder reads and writes a run's folder.
//
// Files have no fencing of their own, and a paused leader may wake up. So a
// leader renames and deletes only by way of a folder named for its term, which
// its successor removes first, and the successor replaces the files that are appended to.
package runfolder

import (
	"fmt"
	"path/filepath"
)

// Version is the format of the folder, of summary.json and of checkpoint manifests.
const Version = 1

// The names of files in a run folder.
const (
	ConfigName      = "config.yaml"
	MetricsName     = "metrics.jsonl"
	EventsName      = "events.jsonl"
	TimingsName     = "timings.jsonl"
	SamplesName     = "samples.jsonl"
	TraceName       = "trace.json"
	PlanName        = privateDir + "/plan.json"
	SummaryName     = "summary.json"
	manifestFile    = "manifest.json"
	EvaluationsName = "evaluations"
	finalLink       = "final"
	bestLink        = "best"

	checkpointsDir = "checkpoints"
	weightsDir     = "weights"
	tensorBoardDir = "tensorboard"
	privateDir     = ".callboard"
	checkpointName = "step-%08d-attempt-%d"
	damagedSuffix  = ".damaged"
)

// LogDir returns the folder of the actors' logs, or "" without a run folder.
func LogDir(out string) string {
	if out == "" {
		return ""
	}
	return filepath.Join(out, "logs")
}

// RowsFile returns where a pipeline saves its rows.
func RowsFile(out string) string { return filepath.Join(out, "rows.jsonl") }

// SamplesDir returns where a worker leaves the samples of steps that are not committed yet.
func SamplesDir(out string) string { return filepath.Join(out, privateDir, "samples") }

// ScratchDir returns a folder in a run's own, for an evaluation of it.
func ScratchDir(out, key string) string { return filepath.Join(out, privateDir, "eval-"+key) }

// ProfileStem returns the path, less its ending, of a rank's profile of the steps from first on.
func ProfileStem(out, rank string, first int64) string {
	return filepath.Join(out, "profiles", fmt.Sprintf("%s.step-%d", rank, first))
}

// Witness returns a path that exists once a head has claimed the folder. A worker that cannot see it does not share the storage.
func Witness(out string) string { return filepath.Join(out, privateDir, "leaders") }

// BundleFile returns where shipped code is kept, for workers that join later.
func BundleFile(out, name string) string { return filepath.Join(out, privateDir, "code", name+".tar") }

// CheckpointName returns a checkpoint's folder name. With the attempt in it, a
// stale trainer can never write into a current checkpoint.
func CheckpointName(step, attempt int64) string { return fmt.Sprintf(checkpointName, step, attempt) }

// CheckpointDir returns a checkpoint's folder.
func CheckpointDir(out, name string) string { return filepath.Join(out, checkpointsDir, name) }

// ModelDir returns the folder that a model saves into.
func ModelDir(out, checkpoint, model string) string {
	return filepath.Join(CheckpointDir(out, checkpoint), model)
}

// LeftDir returns the folder of a model's last weights, in a run that has no checkpoints.
func LeftDir(out, name, model string) string { return filepath.Join(out, weightsDir, name, model) }

// WeightsDir returns the folder for an older version of a model's weights. No model's name has a dot.
func WeightsDir(out, checkpoint, model string, version int64) string {
	return filepath.Join(CheckpointDir(out, checkpoint), fmt.Sprintf("%s.weights-%d", model, version))
}
