// Package bundle ships a pipeline's code and small files to workers. A bundle
// is a tar archive that holds each file under its absolute path on the client,
// and is named by its SHA-256.
package bundle

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/callboard/callboard/internal/files"
)

const (
	// MaxBytes bounds a whole bundle.
	MaxBytes = 1 << 30
	// MaxFileBytes is the size past which a file is expected on the workers instead, at the same path.
	MaxFileBytes = 16 << 20
	// A folder is shipped whole only up to these limits.
	maxFolderBytes = 256 << 20
	maxFolderFiles = 20_000
)

// Builder collects the files to ship. Its zero value is empty.
type Builder struct {
	// Secrets are never shipped: a small file that holds one is left out.
	Secrets [][]byte
	// Skipped lists the files left out for their size or for a secret.
	Skipped []string

	// paths is true for a file, and false for what is only linked to at its original path.
	paths map[string]bool
}

func (b *Builder) add(path string, copied bool) {
	if b.paths == nil {
		b.paths = make(map[string]bool)
	}
	b.paths[path] = b.paths[path] || copied
}

// AddSmall ships a file, or the files below a folder, but for hidden ones. In
// place of large files, environments, run folders and linked folders it ships
// links, so that workers that share the storage find them where the actors look.
func (b *Builder) AddSmall(root string) error {
	var count, total int64
	return filepath.WalkDir(followLink(root), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		path = filepath.Clean(path)
		info, _ := os.Stat(path) // a dangling link has none
		switch hidden := path != root && strings.HasPrefix(entry.Name(), "."); {
		case entry.IsDir() && (hidden || entry.Name() == "__pycache__"):
			return fs.SkipDir
		case entry.IsDir() && path != root && isGenerated(path):
			b.add(path, false)
			return fs.SkipDir
		case hidden || entry.IsDir():
		case info == nil || !info.Mode().IsRegular():
			b.add(path, false)
		case info.Size() > MaxFileBytes || b.holdsSecret(path):
			b.Skipped = append(b.Skipped, path)
			b.add(path, false)
		default:
			b.add(path, true)
			count, total = count+1, total+info.Size()
		}
		if count > maxFolderFiles || total > maxFolderBytes {
			return fmt.Errorf("%s is over the limit of %d files or %s that are shipped to workers; move the pipeline and its code to a folder of their own",
				root, maxFolderFiles, humanize.IBytes(maxFolderBytes))
		}
		return nil
	})
}

// AddData ships a dataset's small files. If they are many, it ships links alone.
func (b *Builder) AddData(paths []string) {
	var small []string
	var total int64
	for _, path := range paths {
		b.add(path, false)
		switch info, _ := os.Stat(path); {
		case info == nil || !info.Mode().IsRegular(): // the reader says what is wrong with it
		case info.Size() > MaxFileBytes:
			b.Skipped = append(b.Skipped, path)
		default:
			small, total = append(small, path), total+info.Size()
		}
	}
	for _, path := range small {
		if total > maxFolderBytes || b.holdsSecret(path) {
			b.Skipped = append(b.Skipped, path)
		} else {
			b.add(path, true)
		}
	}
}

func (b *Builder) holdsSecret(path string) bool {
	content, _ := os.ReadFile(path) // Pack reports a file that cannot be read
	return slices.ContainsFunc(b.Secrets, func(secret []byte) bool { return len(secret) > 0 && bytes.Contains(content, secret) })
}

// followLink makes a walk enter root even if that is a link to a folder.
func followLink(root string) string {
	if info, err := os.Stat(root); err == nil && info.IsDir() {
		return root + string(filepath.Separator)
	}
	return root
}

func isGenerated(dir string) bool {
	return filepath.Base(dir) == "node_modules" ||
		slices.ContainsFunc([]string{"pyvenv.cfg", "conda-meta", ".callboard", files.LockName}, func(marker string) bool {
			_, err := os.Lstat(filepath.Join(dir, marker))
			return err == nil
		})
}

// AddActor ships an actor's code, if that is a file on this machine. A Python
// file brings the modules and packages beside it.
func (b *Builder) AddActor(kind, path string) error {
	if info, _ := os.Stat(path); !filepath.IsAbs(path) || info == nil || info.IsDir() {
		return nil
	}
	if b.holdsSecret(path) {
		return fmt.Errorf("%s holds the cluster's secret, and so cannot be shipped; take that out of it", path)
	}
	if b.add(path, true); kind != "python" {
		return nil
	}
	siblings, err := os.ReadDir(filepath.Dir(path))
	for _, sibling := range siblings {
		module := filepath.Join(filepath.Dir(path), sibling.Name())
		if _, notPackage := os.Stat(filepath.Join(module, "__init__.py")); notPackage == nil || filepath.Ext(module) == ".py" {
			err = errors.Join(err, b.AddSmall(module))
		}
	}
	return err
}

// Pack returns the archive and its name. The same files give the same bytes.
func (b *Builder) Pack() (archive []byte, name string, err error) {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	paths := slices.Sorted(maps.Keys(b.paths))
	for _, path := range paths {
		next, _ := slices.BinarySearch(paths, path+"/")
		switch {
		case b.paths[path]:
			err = pack(writer, path, MaxBytes-int64(buffer.Len()))
		case next == len(paths) || !strings.HasPrefix(paths[next], path+"/"): // else it has to be a real folder
			err = writer.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: strings.TrimPrefix(path, "/"), Linkname: path})
		}
		if err != nil {
			return nil, "", err
		}
	}
	if err := writer.Close(); err != nil {
		return nil, "", err
	}
	sum := sha256.Sum256(buffer.Bytes())
	return buffer.Bytes(), hex.EncodeToString(sum[:]), nil
}

func pack(writer *tar.Writer, path string, room int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() > room {
		return fmt.Errorf("with %s, the files to ship are over the limit of %s", path, humanize.IBytes(MaxBytes))
	}
	header := &tar.Header{Name: strings.TrimPrefix(path, "/"), Size: info.Size(), Mode: 0o644 | int64(info.Mode()&0o111)}
	if err := writer.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(writer, file)
	return err
}

// CheckName makes sure that name is a bundle's, and so is safe in a path.
func CheckName(name string) error {
	if sum, err := hex.DecodeString(name); err != nil || len(sum) != sha256.Size {
		return fmt.Errorf("%q is not the SHA-256 of a bundle", name)
	}
	return nil
}

// Unpack writes the archive's files below dir, which must exist, and checks it against its name.
func Unpack(archive io.Reader, name, dir string) error {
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
			if err == nil {
				err = unpack(root, header, reader)
			}
			if err != nil {
				return err
			}
		}
	})
}

func unpack(root *os.Root, header *tar.Header, content io.Reader) error {
	if err := root.MkdirAll(filepath.Dir(header.Name), 0o755); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeSymlink {
		return root.Symlink(header.Linkname, header.Name)
	}
	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(header.Mode).Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// Verify lets use read the archive, and then checks it against its name.
func Verify(archive io.Reader, name string, use func(io.Reader) error) error {
	hash := sha256.New()
	hashed := io.TeeReader(io.LimitReader(archive, 2*MaxBytes), hash)
	if err := use(hashed); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, hashed); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != name {
		return errors.New("the shipped files fail their checksum")
	}
	return nil
}
