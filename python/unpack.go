package python

import (
	"os"
	"path/filepath"
)

// Unpack puts [Source] at dir, whole or not at all, unless it is there. Processes may race to do so.
func Unpack(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(dir), "*.partial")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	whole := filepath.Join(scratch, "sdk")
	if err = os.CopyFS(whole, Source); err == nil {
		err = os.Rename(whole, dir)
	}
	if _, missing := os.Stat(dir); missing == nil {
		return nil
	}
	return err
}
