package runfolder

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/callboard/callboard/internal/base/files"
)

const (
	pulseEvery = time.Second
	// pulseLost is longer than an election takes.
	pulseLost = 5 * time.Second
)

func lockFile(out string) string { return filepath.Join(out, privateDir, files.LockName) }

// pulse keeps touching the leader's lock, since on some shared storage other machines do not see that it is held.
func pulse(out string) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for beats := time.Tick(pulseEvery); ctx.Err() == nil; {
			_ = unix.Utimes(lockFile(out), nil) // a folder in trouble shows in the files that matter
			select {
			case <-beats:
			case <-ctx.Done():
			}
		}
	}()
	return stop
}

// Abandoned reports whether no leader has had the folder of a run that has begun for some seconds, as after a kill.
func Abandoned(out string) bool {
	begun := false
	for _, path := range []string{lockFile(out), filepath.Join(out, MetricsName)} {
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) < pulseLost {
			return false
		} else if err == nil {
			begun = true
		}
	}
	return begun && !InUse(out)
}
