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
	// Secrets are never shipped: a file that holds one is left out.
	Secrets [][]byte
	paths   map[string]bool
	// Skipped lists the files left out for their size or for a secret.
	Skipped []string
}

// AddFile ships a file of any size.
func (b *Builder) AddFile(path string) {
	if b.paths == nil {
		b.paths = make(map[string]bool)
	}
	b.paths[path] = true
}

// AddSmall ships a file, or the files below a folder, but for those over
// [MaxFileBytes]. It leaves out hidden files, caches, environments and run folders.
func (b *Builder) AddSmall(root string) error {
	var count, total int64
	return filepath.WalkDir(followLink(root), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		path = filepath.Clean(path)
		hidden := path != root && strings.HasPrefix(entry.Name(), ".")
		if entry.IsDir() && (hidden || path != root && isGenerated(path)) {
			return fs.SkipDir
		}
		info, _ := os.Stat(path) // a dangling link has none
		switch {
		case hidden || info == nil || !info.Mode().IsRegular():
		case info.Size() > MaxFileBytes || b.holdsSecret(path):
			b.Skipped = append(b.Skipped, path)
		default:
			b.AddFile(path)
			count, total = count+1, total+info.Size()
		}
		if count > maxFolderFiles || total > maxFolderBytes {
			return fmt.Errorf("%s is over the limit of %d files or %s that are shipped to workers; move the pipeline and its code to a folder of their own",
				root, maxFolderFiles, humanize.IBytes(maxFolderBytes))
		}
		return nil
	})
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
	return slices.Contains([]string{"__pycache__", "node_modules"}, filepath.Base(dir)) ||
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
	if b.AddFile(path); kind != "python" {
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
	for _, path := range slices.Sorted(maps.Keys(b.paths)) {
		if err := pack(writer, path, MaxBytes-int64(buffer.Len())); err != nil {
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
