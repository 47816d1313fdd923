package harness

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a command that a test has started.
type Process struct {
	PID int

	env            *Env
	name           string
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	done           chan struct{}
}

// Result is how a command ended.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Start starts a command in the environment's folder.
func (e *Env) Start(command ...string) *Process {
	e.T.Helper()
	p := &Process{env: e, name: strings.Join(command, " "), cmd: exec.Command(command[0], command[1:]...), done: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = e.Dir, e.Vars, &p.stdout, &p.stderr, time.Second
	Must(e.T, p.cmd.Start())
	p.PID = p.cmd.Process.Pid
	go func() {
		_ = p.cmd.Wait() // Wait returns the exit code
		close(p.done)
	}()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.processes = append(e.processes, p)
	return p
}

// StartHead starts the head command.
func (e *Env) StartHead(args ...string) *Process {
	e.T.Helper()
	return e.Start(append([]string{e.Binary("./cmd/head")}, args...)...)
}

// Head runs the head command, and fails the test unless it exits with this code.
func (e *Env) Head(code int, args ...string) Result {
	e.T.Helper()
	return e.StartHead(args...).Expect(code)
}

// Run runs a pipeline with "head run", into a new folder of this name.
func (e *Env) Run(out, file string, args ...string) Folder {
	e.T.Helper()
	e.Head(0, append([]string{"run", file, "--out", out}, args...)...)
	return e.Folder(out)
}

// Sets turns overrides into flags.
func Sets(overrides ...string) (flags []string) {
	for _, override := range overrides {
		flags = append(flags, "--set", override)
	}
	return flags
}

// Wait waits for the command to end.
func (p *Process) Wait() Result {
	p.env.T.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.env.T.Fatalf("gave up waiting for %s", p.name)
	}
	return Result{Code: p.cmd.ProcessState.ExitCode(), Stdout: p.Stdout(), Stderr: p.Stderr()}
}

// Expect is Wait, and fails the test unless the command exits with this code.
func (p *Process) Expect(code int) Result {
	p.env.T.Helper()
	result := p.Wait()
	if result.Code != code {
		p.env.T.Fatalf("%s exited with %d, not %d:\n%s%s", p.name, result.Code, code, result.Stdout, result.Stderr)
	}
	p.forget()
	return result
}

// forget keeps a command that did as expected out of a failed test's log.
func (p *Process) forget() {
	p.env.mu.Lock()
	defer p.env.mu.Unlock()
	for i, other := range p.env.processes {
		if other == p {
			p.env.processes = append(p.env.processes[:i:i], p.env.processes[i+1:]...)
		}
	}
}

// Ended reports whether the command has.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends the command a signal, unless it has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL, and waits for the command itself to end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Stdout returns what the command has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is like Stdout.
func (p *Process) Stderr() string { return p.stderr.String() }

// SignalDescendant sends a signal to a process, such as an actor, if it is one of this environment's. It reports whether it is.
func (e *Env) SignalDescendant(pid int, signal syscall.Signal) bool {
	environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return bytes.Contains(environ, []byte(e.mark)) && syscall.Kill(pid, signal) == nil
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// lockBuilds keeps the tests of several packages from linking one binary at once.
func lockBuilds(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock, err := os.Create(filepath.Join(dir, "lock"))
	if err != nil {
		return nil, err
	}
	return lock, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX)
}

// AwaitLog waits until the command has logged some text.
func (p *Process) AwaitLog(text string) {
	p.env.T.Helper()
	Await(p.env.T, fmt.Sprintf("%q from %s", text, p.name), func() bool { return strings.Contains(p.Stderr(), text) })
}

// AwaitAddress returns the address that a head or worker logs when it starts.
func (p *Process) AwaitAddress() string {
	p.env.T.Helper()
	const key = `"address": "`
	p.AwaitLog(key)
	_, rest, _ := strings.Cut(p.Stderr(), key)
	address, _, _ := strings.Cut(rest, `"`)
	return address
}
