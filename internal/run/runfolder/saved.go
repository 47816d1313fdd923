package runfolder

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/callboard/callboard/internal/base/suggest"
	"github.com/callboard/callboard/internal/run/history"
)

// Saved is a checkpoint of some run, as a user has named it.
type Saved struct {
	Out string
	history.Checkpoint
}

// Dir returns the checkpoint's folder. For step 0, which has none, it is the run's.
func (s Saved) Dir() string {
	if s.Name == "" {
		return s.Out
	}
	return CheckpointDir(s.Out, s.Name)
}

// CutStep parts RUN@STEP. A folder may have an @ in its own name.
func CutStep(text string) (run, step string) {
	if at := strings.LastIndexByte(text, '@'); at > 0 && !exists(text) && !strings.Contains(text[at:], "/") {
		return text[:at], text[at+1:]
	}
	return text, ""
}

// Find returns a run's checkpoint of a step, which is a number, "best", or "" for the newest. In place of
// the run's folder it takes that of a checkpoint or of a model in one, or a link to those. Step 0 is the run's set-up.
func Find(out, step string) (Saved, error) {
	if target, err := filepath.EvalSymlinks(out); err == nil && step == "" && !HoldsRun(out) {
		for _, dir := range []string{target, filepath.Dir(target)} { // the second for a model's folder
			if strings.HasPrefix(filepath.Base(dir), "step-") {
				out, step = filepath.Dir(filepath.Dir(dir)), stepIn(dir)
			}
		}
	}
	past, err := ReadPast(out)
	if err != nil {
		return Saved{}, err
	} else if past == nil {
		return Saved{}, fmt.Errorf("%s is no run folder; give the folder that has the run's %s", out, MetricsName)
	}
	if left := filepath.Join(out, weightsDir); len(past.Checkpoints) == 0 && step != "0" && exists(left) {
		return Saved{}, fmt.Errorf("%s has no checkpoint, since a training model lacks the hooks save and load; its last weights are in %s", out, left)
	}
	switch step {
	case "", "last", finalLink:
		if len(past.Checkpoints) == 0 {
			return Saved{}, fmt.Errorf("%s has no checkpoint; it gets one with checkpoint.every_steps and as it ends, if its training models can save", out)
		}
		return Saved{out, past.Checkpoints[len(past.Checkpoints)-1]}, nil
	case bestLink:
		target, err := os.Readlink(filepath.Join(out, bestLink))
		if err != nil {
			return Saved{}, fmt.Errorf("%s has no best checkpoint; a run keeps one under checkpoint.best, and this one has %s", out, past.listSteps())
		}
		step = stepIn(target)
	}
	number, err := strconv.ParseInt(step, 10, 64)
	if err != nil {
		return Saved{}, fmt.Errorf("%s@%s: after the @ comes a step's number, or best; the run has %s", out, step, past.listSteps())
	}
	for _, saved := range slices.Backward(slices.Insert(past.Checkpoints, 0, history.Checkpoint{})) {
		if saved.Step == number {
			return Saved{out, saved}, nil
		}
	}
	return Saved{}, fmt.Errorf("%s has no checkpoint of step %d, and has %s; checkpoint.every_steps and checkpoint.keep say which a run keeps", out, number, past.listSteps())
}

func stepIn(checkpointDir string) string {
	step, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(checkpointDir), "step-"), "-")
	return step
}

func (p *Past) listSteps() string {
	var steps []string
	for _, saved := range p.Checkpoints {
		steps = append(steps, strconv.FormatInt(saved.Step, 10))
	}
	if steps == nil {
		return "none"
	}
	return "those of steps " + suggest.Some(steps)
}

// trainingState starts the name of a folder that only a resumed trainer needs.
const trainingState = "training-state-"

// Export copies what a model has saved, but for its training state, into dir, which must be missing or empty. It leaves all or nothing.
func (s Saved) Export(model, dir string) (err error) {
	m, err := readManifest(s.Out, s.Name)
	if err != nil {
		return err
	}
	if entries, err := os.ReadDir(dir); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s exists, and is no empty folder; choose another, or remove it", dir)
	}
	made := !exists(dir)
	defer func() {
		if entries, _ := os.ReadDir(dir); err != nil {
			for _, entry := range entries {
				_ = os.RemoveAll(filepath.Join(dir, entry.Name())) // the first error says more
			}
			if made {
				_ = os.Remove(dir)
			}
		}
	}()
	for _, file := range m.Files {
		if name, ours := strings.CutPrefix(file.Path, model+"/"); ours && !strings.HasPrefix(name, trainingState) {
			if sum, err := copyFile(filepath.Join(s.Dir(), file.Path), filepath.Join(dir, name)); err != nil {
				return err
			} else if sum != file.SHA256 {
				return fmt.Errorf("the checkpoint %s %w: %s fails its checksum; choose another step", s.Dir(), ErrDamaged, file.Path)
			}
		}
	}
	return nil
}

// copyFile keeps the mode, and returns the SHA-256 of what it has copied.
func copyFile(from, to string) (sum string, _ error) {
	source, err := os.Open(from)
	if err != nil {
		return "", err
	}
	defer source.Close()
	info, err := source.Stat()
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(to), 0o755)); err != nil {
		return "", err
	}
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(target, hash), source)
	return hex.EncodeToString(hash.Sum(nil)), errors.Join(err, target.Sync(), target.Close())
}
