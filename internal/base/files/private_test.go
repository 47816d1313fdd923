package files_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/callboard/callboard/internal/base/files"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func requireMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	if check(t, err); info.Mode().Perm() != want {
		t.Errorf("%s has mode %o, not %o", filepath.Base(path), info.Mode().Perm(), want)
	}
}

func TestWritingWidensNoMode(t *testing.T) {
	dir := t.TempDir()
	defer syscall.Umask(syscall.Umask(0o027))
	check(t, files.WriteAtomic(dir+"/new", nil))
	requireMode(t, dir+"/new", 0o640)

	syscall.Umask(0o022)
	check(t, os.WriteFile(dir+"/narrowed", nil, 0o600), files.WriteAtomic(dir+"/narrowed", nil), files.WriteAtomic(dir+"/public", nil))
	requireMode(t, dir+"/narrowed", 0o600)
	requireMode(t, dir+"/public", 0o644)
}

func TestALockedFolderIsItsOwnersAlone(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Mkdir(dir+"/old", 0o755), os.Mkdir(dir+"/tmp", 0o755), os.Chmod(dir+"/tmp", 0o777|fs.ModeSticky))
	for name, want := range map[string]fs.FileMode{"new": 0o700, "old": 0o700, "tmp": 0o777} {
		lock, err := files.LockDir(filepath.Join(dir, name))
		check(t, err, lock.Close())
		requireMode(t, filepath.Join(dir, name), want)
	}
}

func TestWhichCopiesWouldLeak(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	dir := t.TempDir()
	check(t, os.Mkdir(dir+"/home", 0o750), os.WriteFile(dir+"/home/a", nil, 0o644), os.WriteFile(dir+"/public", nil, 0o644),
		os.WriteFile(dir+"/group", nil, 0o640), os.Symlink("home/a", dir+"/link"), os.Symlink(dir, dir+"/home/shared"))
	for _, c := range []struct {
		file, out string
		want      bool
	}{
		{"public", "runs/a", false}, {"group", "runs/a", true}, {"link", "runs/a", true},
		{"home/a", "runs/a", true}, {"home/a", "home/runs/a", false}, {"home/a", "home/shared/runs/a", true},
	} {
		if got := files.WouldLeak(filepath.Join(dir, c.file), filepath.Join(dir, c.out)); got != c.want {
			t.Errorf("a copy of %s in %s would leak: %t", c.file, c.out, got)
		}
	}
}
