package worker

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/worker/supervise"
	"github.com/callboard/callboard/python"
)

const (
	pythonEnv   = "CALLBOARD_PYTHON"
	snapshotEnv = "CALLBOARD_SNAPSHOT"
	// inventoryEnv names a file in which a Python actor lists its packages and modules.
	inventoryEnv = "CALLBOARD_INVENTORY"
)

func findPython(program *rpc.Program, env []string) (name, interpreter string, err error) {
	name = cmp.Or(program.Python, lookUp(env, pythonEnv), installersPython(), "python3")
	if interpreter, err = exec.LookPath(name); err == nil {
		// The actor starts in another folder. Links stay, as they tell a virtual environment from its base.
		interpreter, err = filepath.Abs(interpreter)
	}
	return name, interpreter, err
}

// installersPython returns the interpreter of the environment that pip has put this program into, if pip has.
var installersPython = sync.OnceValue(func() string {
	self, _ := os.Executable()
	bin := filepath.Dir(self)
	records, _ := fs.Glob(os.DirFS(filepath.Dir(bin)), "lib/python3*/*-packages/callboard-*.dist-info")
	if len(records) == 0 {
		return ""
	}
	versioned := strings.Split(records[len(records)-1], "/")[1]
	// `pip install --user` has no interpreter beside its programs.
	for _, name := range []string{filepath.Join(bin, versioned), filepath.Join(bin, "python3"), versioned} {
		if _, err := exec.LookPath(name); err == nil {
			return name
		}
	}
	return ""
})

// setPythonCommand runs the Python SDK that this program carries, whatever the interpreter has installed.
func (l *life) setPythonCommand(spec *supervise.Spec, program *rpc.Program, space workspace, label string) error {
	name, interpreter, err := findPython(program, spec.Env)
	if err != nil {
		return fmt.Errorf("the worker at %s cannot run the Python interpreter %q: %w; install Python 3.10 or later with NumPy and protobuf, "+
			"or name another interpreter in %s or in the model's python key", l.address, name, cmp.Or(errors.Unwrap(err), err), pythonEnv)
	}
	sdk, err := l.unpackPythonSDK()
	if err != nil {
		return diskFailure(fmt.Errorf("unpacking the Python SDK: %w", err))
	}
	source := program.Path
	if filepath.IsAbs(source) {
		source = space.locate(source)
	}
	search := sdk
	if others := lookUp(spec.Env, "PYTHONPATH"); others != "" {
		search += string(filepath.ListSeparator) + others
	}
	spec.Path, spec.Args = interpreter, []string{interpreter, filepath.Join(sdk, "callboard_actor.py"), source, label}
	// With random hashes, a restarted actor would go through a set of strings in another order.
	hashSeed := cmp.Or(lookUp(spec.Env, "PYTHONHASHSEED"), "0")
	spec.Env = append(spec.Env, "PYTHONPATH="+search, "PYTHONUNBUFFERED=1", "PYTHONHASHSEED="+hashSeed, snapshotEnv+"="+string(l.config.Snapshot))
	return nil
}

// lookUp returns a variable's value. Of two entries with one name, the later counts.
func lookUp(env []string, name string) (value string) {
	for _, entry := range env {
		if rest, ok := strings.CutPrefix(entry, name+"="); ok {
			value = rest
		}
	}
	return value
}

// pythonSDKDigest keeps an upgraded worker from finding the SDK of the release before.
var pythonSDKDigest = sync.OnceValues(func() (string, error) {
	hash := sha256.New()
	err := fs.WalkDir(python.Source, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := python.Source.ReadFile(path)
		fmt.Fprintf(hash, "%q %d %s", path, len(content), content)
		return err
	})
	return fmt.Sprintf("%.8x", hash.Sum(nil)), err
})

// pythonSDK returns where the SDK is, once it has been unpacked.
func (w *Worker) pythonSDK() (string, error) {
	digest, err := pythonSDKDigest()
	return w.dataPath(sdkDir, digest), err
}

func (w *Worker) unpackPythonSDK() (string, error) {
	dir, err := w.pythonSDK()
	if err == nil {
		_, err, _ = w.workspaces.inFlight.Do("python", func() (any, error) { return nil, python.Unpack(dir) })
	}
	return dir, err
}
