package supervise

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"syscall"

	"github.com/callboard/callboard/internal/base/program"
)

const (
	supervisorRole = "supervisor"
	controlFD      = 3
)

func init() { program.Become(supervisorRole, supervisorMain) }

func supervisorMain() int {
	// The program's parent-death signal is tied to the thread that starts it.
	runtime.LockOSThread()
	// Signals sent to a whole job must not end the supervisor before its program.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	syscall.CloseOnExec(controlFD)
	control := os.NewFile(controlFD, "control")
	reports := json.NewEncoder(control)

	killsBefore := outOfMemoryKills()
	stdio, finishOutput, err := openStdio(os.Args[2])
	var pid int
	if err == nil {
		pid, err = startProgram(stdio)
	}
	if err != nil {
		_ = reports.Encode(report{Error: err.Error()})
		return 1
	}
	_ = reports.Encode(report{PID: pid})

	var reaped sync.Mutex
	go relaySignals(control, pid, &reaped)
	exit := reapUntil(pid)
	reaped.Lock() // for good: the pid may now be somebody else's
	exit.OutOfMemory = outOfMemoryKills() > killsBefore
	killDescendants(pid)
	finishOutput()
	_ = reports.Encode(report{Exit: &exit})
	return 0
}

func openStdio(log string) (fds []uintptr, finish func(), _ error) {
	if log == "" {
		return []uintptr{0, 1, 2}, func() {}, nil
	}
	o, err := startOutput(log)
	if err != nil {
		return nil, nil, err
	}
	return []uintptr{0, o.programs.Fd(), o.programs.Fd()}, o.finish, nil
}

func startProgram(files []uintptr) (int, error) {
	count, err := strconv.Atoi(os.Args[1])
	if err != nil {
		return 0, err
	}
	dir, path, args := os.Args[3], os.Args[4], os.Args[5:]
	for fd := controlFD + 1; fd <= controlFD+count; fd++ {
		syscall.CloseOnExec(fd)
		defer syscall.Close(fd)
		files = append(files, uintptr(fd))
	}
	attributes, err := adoptOrphans()
	if err != nil {
		return 0, err
	}
	pid, err := syscall.ForkExec(path, args, &syscall.ProcAttr{Dir: dir, Env: os.Environ(), Files: files, Sys: attributes})
	if err != nil {
		return 0, fmt.Errorf("cannot run %s: %w", path, err)
	}
	return pid, nil
}

// relaySignals sends the program each signal that the starter names, and SIGKILL once the starter is gone.
func relaySignals(control *os.File, pid int, reaped *sync.Mutex) {
	for open := true; open; {
		var number [1]byte
		if _, err := control.Read(number[:]); err != nil {
			number[0], open = byte(syscall.SIGKILL), false
		}
		reaped.Lock()
		_ = syscall.Kill(pid, syscall.Signal(number[0]))
		reaped.Unlock()
	}
}

// reapUntil collects adopted orphans too, until the program itself has ended.
func reapUntil(pid int) Exit {
	for {
		var status syscall.WaitStatus
		var usage syscall.Rusage
		ended, err := syscall.Wait4(-1, &status, 0, &usage)
		switch {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return Exit{Code: -1}
		case ended != pid:
		case status.Signaled():
			return Exit{Signal: status.Signal(), PeakMemory: usage.Maxrss * maxRSSUnit}
		default:
			return Exit{Code: status.ExitStatus()}
		}
	}
}
