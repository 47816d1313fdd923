package worker

import (
	"strings"
	"syscall"
	"time"

	"github.com/callboard/callboard/internal/wire"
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
	info, err := p.log.Stat()
	if err != nil || info.Size() <= p.logStart {
		return ""
	}
	tail := make([]byte, min(info.Size()-p.logStart, tailBytes))
	n, _ := p.log.ReadAt(tail, info.Size()-int64(len(tail)))
	lines := strings.Split(strings.TrimRight(string(tail[:n]), "\n"), "\n")
	return wire.Text(strings.Join(lines[max(len(lines)-tailLines, 0):], "\n"))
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
	_, _ = p.log.Write(append([]byte("--- stacks, dumped by the watchdog ---\n"), dump...))
	return wire.Text(string(dump))
}
