package bundle

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Unpack writes the archive's files below dir, which must exist, and checks it
// against its name. It gives them all one time, by which [Strip] knows them.
func Unpack(archive io.Reader, name, dir string, stamp time.Time) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return Verify(archive, name, func(archive io.Reader) error {
		for reader := tar.NewReader(archive); ; {
			header, err := reader.Next()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err == nil && header.Name != manifestName {
				err = unpack(root, header, reader, stamp)
			}
			if err != nil {
				return err
			}
		}
	})
}

func unpack(root *os.Root, header *tar.Header, content io.Reader, stamp time.Time) error {
	if err := root.MkdirAll(filepath.Dir(header.Name), 0o700); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(header.Name, 0o700)
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, header.Name)
	}
	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, privateMode(fs.FileMode(header.Mode)))
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close(), root.Chtimes(header.Name, stamp, stamp))
}

// Strip removes what [Unpack] has put below dir and nobody has changed since, and Python's
// caches. It reports whether anything is left. If nothing is, it removes dir too.
func Strip(dir string, stamp time.Time) (left bool) {
	var strip func(path string) bool
	strip = func(path string) (gone bool) {
		entries, _ := os.ReadDir(path) // a folder that cannot be read stays
		for _, entry := range entries {
			child := filepath.Join(path, entry.Name())
			info, _ := entry.Info()
			target, _ := os.Readlink(child)
			switch {
			case entry.Name() == "__pycache__":
				_ = os.RemoveAll(child)
			case entry.IsDir():
				strip(child)
			case target == strings.TrimPrefix(child, dir), info != nil && info.ModTime().Equal(stamp):
				_ = os.Remove(child)
			}
		}
		err := os.Remove(path)
		return err == nil || errors.Is(err, fs.ErrNotExist)
	}
	return !strip(dir)
}
