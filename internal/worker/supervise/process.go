// Package supervise runs a program so that its whole process tree dies with
// it, and with whoever started it, even by SIGKILL.
//
// Between the two stands a small supervisor process. It adopts the program's
// orphans, and kills all that it has once the program exits or its socket to
// the starter closes.
package supervise

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/callboard/callboard/internal/base/program"
	"github.com/callboard/callboard/internal/base/wire/socket"
)

// Spec says what to run.
type Spec struct {
	Path string
	// Args starts with the program's name.
	Args           []string
	Env            []string
	Dir            string
	Stdout, Stderr io.Writer
	// Log is a file that takes both instead, within the limit of package logfile.
	Log string
	// Files become descriptors 3, 4 and so on.
	Files []*os.File
}

// Process is a running program.
type Process struct {
	PID     int
	control *net.UnixConn
	done    chan struct{}
	exit    Exit
}

// Exit says how a program ended.
type Exit struct {
	Code   int
	Signal syscall.Signal
	// PeakMemory is its largest resident size, in bytes.
	PeakMemory int64
	// OutOfMemory says that the kernel killed something for lack of memory while it ran.
	OutOfMemory bool
}

// report is what the supervisor sends: once the program has started, and once it is gone.
type report struct {
	PID   int    `json:",omitempty"`
	Error string `json:",omitempty"`
	Exit  *Exit  `json:",omitempty"`
}

// Start runs a program under a supervisor.
func Start(spec Spec) (*Process, error) {
	control, theirs, err := socket.Pair()
	if err != nil {
		return nil, err
	}
	supervisor := &exec.Cmd{
		Path: program.Executable(), Args: append([]string{"callboard-supervisor", strconv.Itoa(len(spec.Files)), spec.Log, spec.Dir, spec.Path}, spec.Args...),
		Env: append(spec.Env, program.RoleEnv(supervisorRole)), Stdout: spec.Stdout, Stderr: spec.Stderr,
		ExtraFiles:  append([]*os.File{theirs}, spec.Files...),
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true}, // out of reach of the terminal's Ctrl-C
		WaitDelay:   time.Second,
	}
	if err := errors.Join(supervisor.Start(), theirs.Close()); err != nil {
		return nil, errors.Join(err, control.Close())
	}
	reports := json.NewDecoder(control)
	var started report
	if err := reports.Decode(&started); err != nil || started.Error != "" {
		_ = control.Close()
		if waitErr := supervisor.Wait(); started.Error == "" {
			return nil, fmt.Errorf("the supervisor process failed: %w", errors.Join(err, waitErr))
		}
		return nil, errors.New(started.Error)
	}
	p := &Process{PID: started.PID, control: control, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		var ended report
		if reports.Decode(&ended) == nil && ended.Exit != nil {
			p.exit = *ended.Exit
		} else { // the supervisor itself was killed
			_ = unix.Kill(-p.PID, unix.SIGKILL)
			p.exit = Exit{Signal: unix.SIGKILL}
		}
		_ = supervisor.Wait()
		_ = control.Close()
	}()
	return p, nil
}

// Kill ends the program and all its descendants. It does not wait.
func (p *Process) Kill() { _ = p.control.CloseWrite() }

// Signal sends a signal to the program alone, unless it has ended.
func (p *Process) Signal(signal syscall.Signal) { _, _ = p.control.Write([]byte{byte(signal)}) }

// Done is closed once the whole tree is gone.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits until the whole tree is gone.
func (p *Process) Wait() Exit {
	<-p.done
	return p.exit
}

// ShellCode returns the exit code as a shell reports it.
func (e Exit) ShellCode() int {
	if e.Signal != 0 {
		return 128 + int(e.Signal)
	}
	return e.Code
}

// String completes the sentence "the process ...".
func (e Exit) String() string {
	switch {
	case e.Signal == 0:
		return fmt.Sprintf("exited with code %d", e.Code)
	case e.Signal == unix.SIGKILL && e.OutOfMemory:
		return fmt.Sprintf("was killed by SIGKILL, most likely for lack of memory: the kernel's out-of-memory killer ran, and the process had reached %s",
			humanize.IBytes(uint64(e.PeakMemory)))
	}
	return "was killed by " + unix.SignalName(e.Signal)
}

// ParentOf returns 0 for a process that has gone, and on a system without /proc.
func ParentOf(pid int) (parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The name in brackets may hold anything. State and parent follow it.
	_, _ = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), new(string), &parent)
	return parent
}

// Children returns the processes whose parent is this one.
func Children(parent int) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && ParentOf(pid) == parent {
			pids = append(pids, pid)
		}
	}
	return pids
}
