package supervise

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const maxRSSUnit = 1024

func adoptOrphans() (*syscall.SysProcAttr, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("becoming a subreaper: %w", err)
	}
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}, nil
}

// killDescendants kills children until there are none. Each death hands us
// that child's own children, whatever group or session they have moved to.
func killDescendants(int) {
	for {
		pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.ECHILD) {
			return
		}
		if pid == 0 {
			for _, child := range Children(os.Getpid()) {
				_ = syscall.Kill(child, syscall.SIGKILL)
			}
			time.Sleep(2 * time.Millisecond)
		}
	}
}

func outOfMemoryKills() (kills int64) {
	counters, _ := os.ReadFile("/proc/vmstat")
	if _, rest, found := bytes.Cut(counters, []byte("\noom_kill ")); found {
		_, _ = fmt.Sscan(string(rest), &kills)
	}
	return kills
}
