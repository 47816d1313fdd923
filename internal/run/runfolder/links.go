package runfolder

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/callboard/callboard/internal/run/history"
)

// owns reports whether `final` or `best` is a link such as a run makes. Anything else of that name is the user's.
func (f *Folder) owns(name string) bool {
	target, _ := os.Readlink(filepath.Join(f.out, name))
	return strings.HasPrefix(target, checkpointsDir+"/step-") || strings.HasPrefix(target, weightsDir+"/step-")
}

func (f *Folder) finalDangles() bool {
	_, err := os.Stat(filepath.Join(f.out, finalLink))
	return err != nil
}

func (f *Folder) dropLink(name string) error {
	if !f.owns(name) {
		return nil
	}
	return f.discard(filepath.Join(f.out, name))
}

func (f *Folder) link(name, target string) error {
	path, link := filepath.Join(f.out, name), filepath.Join(f.own, name)
	if exists(path) && !f.owns(name) {
		return fmt.Errorf("%s is not this run's link, and is left as it is; those weights are in %s", path, filepath.Join(f.out, target))
	}
	if err := os.Symlink(target, link); err != nil {
		return err
	}
	return os.Rename(link, path)
}

// linkBest does not fail a run for a file of the user's that is in the way. The summary names the checkpoint too.
func (f *Folder) linkBest(best history.Checkpoint) error {
	if best.Name == "" || exists(filepath.Join(f.out, bestLink)) && !f.owns(bestLink) {
		return f.dropLink(bestLink)
	}
	return f.link(bestLink, filepath.Join(checkpointsDir, best.Name))
}
