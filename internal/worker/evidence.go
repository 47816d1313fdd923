package worker

import (
	"strings"
	"syscall"
	"time"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/run/logfile"
)

const (
	tailBytes = 8 << 10
	tailLines = 40

	maxStackBytes = 64 << 10
	// An actor gets stackPatience to begin its dump, which is over after stackSilence.
	stackPatience = 2 * time.Second
	stackSilence  = 100 * time.Millisecond
)

// logTail returns the last lines that this process wrote.
func (p *process) logTail() string {
	log, err := logfile.Open(p.logPath)
	if err != nil {
		return ""
	}
	defer log.Close()
	from := max(log.End()-tailBytes, 0)
	if p.logStart <= log.End() { // or else somebody has emptied it
		from = max(from, p.logStart)
	}
	tail, _, _ := log.Next(from, tailBytes)
	lines := strings.Split(strings.TrimRight(string(tail), "\n"), "\n")
	return wire.Text(strings.Join(lines[max(len(lines)-tailLines, 0):], "\n"))
}

// note adds the worker's own words to the log, if it can.
func (p *process) note(text string) {
	if log, err := logfile.Append(p.logPath); err == nil {
		defer log.Close()
		_, _ = log.Write([]byte(text))
	}
}

// stacks asks the process where its threads are. A signal reaches it even while its interpreter is stuck.
func (p *process) stacks() string {
	p.stacksMu.Lock()
	defer p.stacksMu.Unlock()
	p.child.Signal(syscall.SIGUSR1)
	var dump []byte
	buffer := make([]byte, 16<<10)
	for wait := stackPatience; p.stackPipe.SetReadDeadline(time.Now().Add(wait)) == nil; wait = stackSilence {
		n, err := p.stackPipe.Read(buffer)
		dump = append(dump, buffer[:min(n, maxStackBytes-len(dump))]...)
		if err != nil {
			break
		}
	}
	if len(dump) == 0 {
		return "(the process did not dump its stacks; it may be stopped, or stuck in the kernel)"
	}
	p.note("--- stacks, dumped by the watchdog ---\n" + string(dump))
	return wire.Text(string(dump))
}
