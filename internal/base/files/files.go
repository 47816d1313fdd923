// Package files holds the file operations that several packages need, most of all those that must survive a crash.
package files

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// WriteAtomic makes path hold data, or leaves it as it was.
func WriteAtomic(path string, data []byte) error {
	return Write(Public, path, filepath.Dir(path), data)
}

// Write is [Replace] with bytes.
func Write(mode fs.FileMode, path, scratch string, data []byte) error {
	return Replace(mode, path, scratch, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// CreateSuccessor makes a file in scratch that is to be renamed to path. Its
// mode is no wider than mode, the umask, or that of the file that it will replace.
func CreateSuccessor(path, scratch string, mode fs.FileMode) (*os.File, error) {
	if info, err := os.Stat(path); err == nil {
		mode &= info.Mode().Perm() | Private
	}
	return os.OpenFile(filepath.Join(scratch, "."+filepath.Base(path)+"-"+rand.Text()[:12]), os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
}

// Replace writes a new file in scratch, which must be on the same file system, and renames it to path.
func Replace(mode fs.FileMode, path, scratch string, write func(io.Writer) error) error {
	file, err := CreateSuccessor(path, scratch, mode)
	if err != nil {
		return err
	}
	err = write(file)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return fmt.Errorf("writing %s: %w", path, err)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// LockName is the file that LockDir leaves in a folder.
const LockName = ".callboard-lock"

// LockDir makes a private folder if need be, and keeps others from locking it until the file is closed.
// It waits a moment for the lock, which a killed holder's child keeps if it was just being started.
func LockDir(dir string) (*os.File, error) {
	if err := MkdirPrivate(dir); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(time.Second); ; time.Sleep(20 * time.Millisecond) {
		if file, err := lockAlone(dir); !errors.Is(err, errLocked) || time.Now().After(deadline) {
			return file, err
		}
	}
}

func lockAlone(dir string) (*os.File, error) { return lock(dir, syscall.LOCK_EX|syscall.LOCK_NB) }

// ShareLock is LockDir for several holders at once, and leaves the folder's mode alone.
func ShareLock(dir string) (*os.File, error) { return lock(dir, syscall.LOCK_SH) }

// IsLocked reports whether anybody holds the folder's lock. Asking takes it for an instant, so one who asks too is waited out.
func IsLocked(dir string) bool {
	for tries := 3; Exists(filepath.Join(dir, LockName)); time.Sleep(2 * time.Millisecond) {
		file, err := lockAlone(dir)
		_ = file.Close()
		if tries--; tries == 0 || !errors.Is(err, errLocked) {
			return errors.Is(err, errLocked)
		}
	}
	return false
}

var errLocked = errors.New("is in use by another process; give each its own folder")

func lock(dir string, how int) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, LockName), os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	// Any other error means a file system without locks, which is no reason to refuse.
	if err := syscall.Flock(int(file.Fd()), how); errors.Is(err, syscall.EWOULDBLOCK) {
		_ = file.Close()
		return nil, fmt.Errorf("%s %w", dir, errLocked)
	}
	return file, nil
}

// Exists reports whether a path leads somewhere.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// ReadJSON decodes a file into value.
func ReadJSON(path string, value any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, value)
}

// Locate returns the copy of an absolute path below root, where shipped files are unpacked. Without one it returns path itself.
func Locate(root, path string) string {
	if root != "" && filepath.IsAbs(path) && Exists(filepath.Join(root, path)) {
		return filepath.Join(root, path)
	}
	return path
}

// IsFull reports whether err means that a disk or quota is full.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// SamplesPart returns where an actor leaves a step's samples in dir, for the head to take.
func SamplesPart(dir string, step int64, evaluating bool) string {
	return filepath.Join(dir, fmt.Sprintf("%d-%t.jsonl", step, evaluating))
}

const evaluationName = "step-%08d.jsonl"

// EvaluationPart returns where an actor leaves the rows of the evaluation of a step's weights in dir, for the head to take.
func EvaluationPart(dir string, step int64) string {
	return filepath.Join(dir, fmt.Sprintf(evaluationName, step))
}

// EvaluationStep reads the name of such a file.
func EvaluationStep(name string) (step int64, ok bool) {
	_, err := fmt.Sscanf(name, "step-%d.jsonl", &step)
	return step, err == nil && name == fmt.Sprintf(evaluationName, step)
}
