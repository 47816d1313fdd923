package files

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// The modes of new files. The umask narrows them further.
const (
	Public  fs.FileMode = 0o644
	Private fs.FileMode = 0o600
)

// MkdirPrivate makes a folder that only its owner can enter, or closes one that exists to all others.
func MkdirPrivate(dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// A folder such as /tmp is everybody's. One that is not ours, such as a mounted volume, has the mode that its owner chose.
	if info, err := os.Stat(dir); err == nil && info.Mode()&0o077 != 0 && info.Mode()&fs.ModeSticky == 0 {
		_ = os.Chmod(dir, info.Mode()&^0o077)
	}
	return nil
}

// WouldLeak reports whether a public copy of a file, put in dir, could be read by someone who cannot read the file.
func WouldLeak(file, dir string) bool {
	file, err := filepath.EvalSymlinks(file)
	if err != nil || !allows(file, 0o044) {
		return true
	}
	dir = resolveExisting(dir) + "/"
	// The folders that both lie in guard both alike.
	for parent := filepath.Dir(file); parent != "/" && !strings.HasPrefix(dir, parent+"/"); parent = filepath.Dir(parent) {
		if !allows(parent, 0o011) {
			return true
		}
	}
	return false
}

func allows(path string, bits fs.FileMode) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&bits == bits
}

// resolveExisting returns the real path of the nearest folder that exists at or above an absolute path.
func resolveExisting(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil || path == filepath.Dir(path) {
		return resolved
	}
	return resolveExisting(filepath.Dir(path))
}
