package head

import (
	"errors"
	"io/fs"
	"syscall"
	"testing"

	"go.uber.org/zap"
)

func TestARunWaitsForStorageThatIsAwayButNotForAFullDisk(t *testing.T) {
	r := newRunner(&leader{Head: &Head{log: zap.NewNop()}, ctx: t.Context()}, "r1")
	for errno, want := range map[syscall.Errno]error{syscall.ESTALE: nil, syscall.EIO: nil, syscall.ENOSPC: syscall.ENOSPC} {
		failures := 3
		err := r.persist(func() error {
			if failures--; failures < 0 {
				return nil
			}
			return &fs.PathError{Op: "write", Path: "metrics.jsonl", Err: errno}
		})
		if !errors.Is(err, want) {
			t.Errorf("after %v, got %v", errno, err)
		}
	}
}
