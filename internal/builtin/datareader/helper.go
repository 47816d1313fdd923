package datareader

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/callboard/callboard/actor"
	sdk "github.com/callboard/callboard/python"
)

// startHelper keeps the working folder off the search path, where a datasets.py of the user's would hide the package.
const startHelper = `
import os, sys
sys.path[:] = [os.environ["CALLBOARD_SDK"], *filter(None, sys.path)]
try:
    from callboard._data import serve
except (ImportError, SyntaxError, TypeError) as error:
    import json
    needs = "%s cannot run the SDK (%s); it must be Python 3.10 or later, with NumPy and protobuf" % (sys.executable, error)
    os.write(4, json.dumps({"error": needs}).encode() + b"\n")
    while os.read(3, 1 << 16):
        pass
else:
    serve()
`

// helper is a Python process that is started once it is needed. python/callboard/_data/__init__.py has its side, and the protocol.
type helper struct {
	child             *exec.Cmd
	requests, answers *os.File
	lines             *bufio.Reader
	// scratch is where it writes a file that it has converted.
	scratch *os.File
}

// refusal is what the helper says instead of answering.
type refusal struct {
	Message string `json:"error"`
	// Record is the place in its request of the one that a map has failed on, from 1.
	Record int
	// Errno is set where the cause may pass, as when the hub is away or a disk is full.
	Errno syscall.Errno
}

func (r *refusal) Error() string { return r.Message }

func (r *refusal) Unwrap() error {
	if r.Errno != 0 {
		return r.Errno
	}
	return actor.Invalid(errors.New(r.Message))
}

func (h *helper) start(ctx context.Context) (err error) {
	if err := sdk.Unpack(os.Getenv("CALLBOARD_SDK")); err != nil {
		return fmt.Errorf("unpacking the Python SDK: %w", err)
	}
	if h.scratch, err = createUnnamed(); err != nil {
		return scratchError(err, 0)
	}
	var theirs [2]*os.File
	defer func() { _, _ = theirs[0].Close(), theirs[1].Close() }() // the child has its own
	if theirs[0], h.requests, err = os.Pipe(); err == nil {
		h.answers, theirs[1], err = os.Pipe()
	}
	if err != nil {
		return err
	}
	python := cmp.Or(os.Getenv("CALLBOARD_PYTHON"), "python3")
	child := exec.CommandContext(ctx, python, "-u", "-c", startHelper)
	// With random hashes, a map would go through a set of strings in another order each time.
	child.Env = append(os.Environ(), "PYTHONHASHSEED="+cmp.Or(os.Getenv("PYTHONHASHSEED"), "0"))
	child.Env = append(child.Env, "CALLBOARD_SHIPPED_ROOT="+actor.Locate(ctx, "/"))
	child.Stdout, child.Stderr, child.ExtraFiles = os.Stdout, os.Stderr, []*os.File{theirs[0], theirs[1], h.scratch}
	if err := child.Start(); err != nil {
		return &refusal{Message: fmt.Sprintf("this needs Python, and %q cannot be run (%v); install Python 3.10 or later, or name another interpreter in CALLBOARD_PYTHON", python, errors.Unwrap(err))}
	}
	h.child, h.lines = child, bufio.NewReaderSize(h.answers, 1<<16)
	return nil
}

// send makes a request, which these lines follow.
func (h *helper) send(ctx context.Context, what string, with map[string]any, lines []byte) error {
	if h.child == nil {
		if err := h.start(ctx); err != nil {
			return err
		}
	}
	request, _ := json.Marshal(map[string]any{"ask": what, "with": with}) // plain values always encode
	if _, err := h.requests.Write(append(append(request, '\n'), lines...)); err != nil {
		return h.died()
	}
	return nil
}

// receive takes the answer's first line.
func (h *helper) receive(value any) error {
	line, err := h.line()
	if err != nil {
		return err
	}
	answer := struct {
		Value any
		refusal
	}{Value: value}
	if err := json.Unmarshal(line, &answer); err != nil || answer.Message == "" {
		return err
	}
	return &answer.refusal
}

func (h *helper) line() ([]byte, error) {
	line, err := h.lines.ReadBytes('\n')
	if err != nil {
		return nil, h.died()
	}
	return line[:len(line)-1], nil
}

func (h *helper) ask(ctx context.Context, what string, with map[string]any, value any) error {
	if err := h.send(ctx, what, with, nil); err != nil {
		return err
	}
	return h.receive(value)
}

// died is no mistake in the data, since the process may have been killed.
func (h *helper) died() error {
	_ = h.child.Wait() // its state says more
	return &refusal{Message: fmt.Sprintf("the Python process has ended (%s)", h.child.ProcessState), Errno: syscall.ESHUTDOWN}
}

func (h *helper) close() {
	if h.child != nil {
		_ = h.child.Process.Kill()
		_ = h.child.Wait()
	}
	for _, file := range []*os.File{h.requests, h.answers, h.scratch} {
		_ = file.Close() // one that was never opened just says so
	}
}
