package bundle

import (
	"archive/tar"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

const (
	// MaxFileBytes is the size past which a file is expected on the workers instead, at the same path.
	MaxFileBytes = 16 << 20
	// A folder is shipped whole only up to these limits.
	maxFolderBytes = 256 << 20
	maxFolderFiles = 20_000
)

// Why something is left out. Each completes "not shipping".
const (
	whyHidden    = "hidden files and folders, which actors will not find"
	whySecret    = "files that hold the cluster's secret, which workers look for at the same path"
	whyLarge     = "large files and datasets, which workers look for at the same path"
	whyGenerated = "environments, run folders and links, which workers look for at the same path"
)

// shipping is how a path is shipped. Of two ways, the higher counts.
type shipping int

const (
	// asLink leads to the original path.
	asLink shipping = iota
	asFolder
	asFile
	asProgram
)

// Builder collects the files to ship. Its zero value is empty.
type Builder struct {
	Manifest
	// Secrets are never shipped: a small file that holds one is left out.
	Secrets [][]byte
	// Ignored are files that are not recorded as code, whatever their names.
	Ignored []string

	paths   map[string]shipping
	reasons map[string]string
}

func (b *Builder) add(path string, how shipping) {
	if b.paths == nil {
		b.paths = make(map[string]shipping)
	}
	b.paths[path] = max(b.paths[path], how)
}

func (b *Builder) leaveOut(path, why string) {
	if b.reasons == nil {
		b.reasons = make(map[string]string)
	}
	if b.reasons[path] = why; why != whyHidden {
		b.add(path, asLink)
	}
}

// LeftOut returns the paths that are not shipped, nearest first, by the reason.
func (b *Builder) LeftOut() map[string][]string {
	leftOut := make(map[string][]string)
	for _, path := range slices.SortedFunc(maps.Keys(b.reasons), func(a, b string) int {
		return cmp.Or(cmp.Compare(strings.Count(a, "/"), strings.Count(b, "/")), cmp.Compare(a, b))
	}) {
		if b.paths[path] == asLink && !b.shipsBelow(path) {
			leftOut[b.reasons[path]] = append(leftOut[b.reasons[path]], path)
		}
	}
	return leftOut
}

// shipsBelow reports whether a hidden folder holds files that are shipped by name, as callboard.run's does.
func (b *Builder) shipsBelow(folder string) bool {
	if b.reasons[folder] != whyHidden {
		return false
	}
	for path, how := range b.paths {
		if how >= asFile && strings.HasPrefix(path, folder+"/") {
			return true
		}
	}
	return false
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
		switch {
		case entry.Name() == "__pycache__":
			return skip(entry)
		case path != root && isHidden(path):
			b.leaveOut(path, whyHidden)
			return skip(entry)
		case entry.IsDir() && path != root && isGenerated(path):
			b.leaveOut(path, whyGenerated)
			return fs.SkipDir
		case entry.IsDir():
			b.add(path, asFolder) // actors may write into one that is empty
		case info == nil || !info.Mode().IsRegular():
			b.leaveOut(path, whyGenerated)
		case info.Size() > MaxFileBytes:
			b.leaveOut(path, whyLarge)
		case b.holdsSecret(path):
			b.leaveOut(path, whySecret)
		default:
			b.add(path, asFile)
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
		b.add(path, asLink)
		switch info, _ := os.Stat(path); {
		case info == nil || !info.Mode().IsRegular(): // the reader says what is wrong with it
		case info.Size() > MaxFileBytes:
			b.leaveOut(path, whyLarge)
		default:
			small, total = append(small, path), total+info.Size()
		}
	}
	for _, path := range small {
		switch {
		case total > maxFolderBytes:
			b.leaveOut(path, whyLarge)
		case b.holdsSecret(path):
			b.leaveOut(path, whySecret)
		default:
			b.add(path, asFile)
		}
	}
}

func (b *Builder) holdsSecret(path string) bool {
	content, _ := os.ReadFile(path) // Pack reports a file that cannot be read
	return hasSecret(content, b.Secrets)
}

// followLink makes a walk enter root even if that is a link to a folder.
func followLink(root string) string {
	if info, err := os.Stat(root); err == nil && info.IsDir() {
		return root + string(filepath.Separator)
	}
	return root
}

func skip(entry fs.DirEntry) error {
	if entry.IsDir() {
		return fs.SkipDir
	}
	return nil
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
	if b.add(path, asProgram); kind != "python" {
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
	packer, paths := newPacker(), slices.Sorted(maps.Keys(b.paths))
	slices.Sort(b.Ignored)
	for _, path := range paths {
		next, _ := slices.BinarySearch(paths, path+"/")
		switch how := b.paths[path]; {
		case how >= asFile:
			err = b.pack(packer, path)
		case path == "/" || next < len(paths) && strings.HasPrefix(paths[next], path+"/"): // what is in it makes it a real folder
		case how == asFolder:
			err = packer.begin(path, tar.Header{Typeflag: tar.TypeDir, Mode: 0o700})
		default:
			err = packer.begin(path, tar.Header{Typeflag: tar.TypeSymlink, Linkname: path})
		}
		if err != nil {
			return nil, "", err
		}
	}
	return packer.finish(b.Manifest)
}

func (b *Builder) pack(packer *packer, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Size() > MaxBytes-int64(packer.buffer.Len()) {
		return fmt.Errorf("with %s, the files to ship are over the limit of %s", path, humanize.IBytes(MaxBytes))
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	_, ignored := slices.BinarySearch(b.Ignored, path)
	if b.paths[path] == asProgram || !ignored && (isSource(path) || isSettings(path, info.Size())) {
		sum := sha256.Sum256(content)
		b.record(path, sum[:])
	}
	return packer.file(path, info.Mode(), content)
}
