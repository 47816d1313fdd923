// Package rowwriter holds the built-in actor that saves rows as JSON Lines.
package rowwriter

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/builtin/report"
)

const (
	stateFile    = "row-writer.json"
	stateVersion = 1
)

type state struct {
	Version int   `json:"version"`
	Offset  int64 `json:"offset"`
}

// Writer appends rows to a file. Its state is the file's length, so a step
// that is replayed after a failure leaves its rows once.
//
//callboard:actor name=row-writer loads_any_layout
type Writer struct {
	Path string `callboard:"required"`

	file *os.File
	size int64
}

// Setup leaves the file alone, since a Load may follow.
func (*Writer) Setup(ctx context.Context) error {
	if self := actor.CurrentProcess(ctx); self.Replicas*self.RanksPerReplica > 1 {
		return actor.Invalid(errors.New("row-writer writes one file in order; give it one replica of one rank"))
	}
	return nil
}

// Write appends one JSON object for each row.
//
//callboard:method scope=batch mutates
func (w *Writer) Write(_ context.Context, batch *batching.Batch) error {
	records, err := report.Records(batch)
	if err != nil {
		return err
	}
	if err := w.open(); err != nil {
		return err
	}
	if info, err := w.file.Stat(); err == nil && info.Size() != w.size {
		return w.changed(info.Size())
	}
	buffered := bufio.NewWriterSize(w.file, 1<<16)
	encoder := json.NewEncoder(buffered)
	encoder.SetEscapeHTML(false)
	for _, record := range records {
		if err := encoder.Encode(record); err != nil {
			return fmt.Errorf("writing %s: %w", w.Path, err)
		}
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	w.size, err = w.file.Seek(0, io.SeekCurrent)
	return err
}

func (w *Writer) changed(size int64) error {
	return actor.Invalid(fmt.Errorf("another program has changed %s, from %d bytes to %d; leave it alone until the run has ended", w.Path, w.size, size))
}

// Save makes the rows durable, and stores how far they reach.
func (w *Writer) Save(_ context.Context, to actor.Checkpoint) error {
	file, err := os.Create(filepath.Join(to.Dir, stateFile))
	if err != nil {
		return err
	}
	offset, err := w.restore()
	if err = errors.Join(err, w.file.Sync()); err != nil {
		return errors.Join(err, file.Close())
	}
	return errors.Join(json.NewEncoder(file).Encode(state{stateVersion, offset}), file.Sync(), file.Close())
}

// Load drops the rows that were written after the checkpoint.
func (w *Writer) Load(_ context.Context, from actor.Checkpoint) error {
	path := filepath.Join(from.Dir, stateFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var saved state
	if err := json.Unmarshal(data, &saved); err != nil || saved.Version != stateVersion || saved.Offset < 0 {
		return actor.Invalid(fmt.Errorf("%s is damaged, or from a newer release than this one, which reads version %d", path, stateVersion))
	}
	old, err := os.Open(w.Path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	defer old.Close()
	return w.replace(old, saved.Offset)
}

// Close makes the rows durable.
func (w *Writer) Close(context.Context) error {
	if w.file == nil {
		return nil
	}
	return errors.Join(w.file.Sync(), w.file.Close())
}

func (w *Writer) open() error {
	if w.file != nil {
		return nil
	}
	return w.replace(nil, 0)
}

// restore puts the file back if it was removed or replaced, as by an editor or a tool that syncs folders. It returns its size.
// Only a save does this: a writer of an earlier attempt must not take the name back, and has no checkpoint to save into.
func (w *Writer) restore() (size int64, err error) {
	if err := w.open(); err != nil {
		return 0, err
	}
	ours, err := w.file.Stat()
	if err != nil {
		return 0, err
	}
	if ours.Size() != w.size {
		return 0, w.changed(ours.Size())
	}
	if named, _ := os.Stat(w.Path); os.SameFile(ours, named) {
		return w.size, nil
	}
	return w.size, w.replace(w.file, w.size)
}

// replace puts a new file with the old one's first bytes in its place. A writer
// of an earlier attempt that wakes up then writes to a file that has no name.
func (w *Writer) replace(old *os.File, keep int64) error {
	prefix := "." + filepath.Base(w.Path) + ".new-"
	dir := filepath.Dir(w.Path)
	if err := removeLeftovers(dir, prefix); err != nil {
		return err
	}
	fresh, err := os.OpenFile(filepath.Join(dir, prefix+rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if err = errors.Join(w.copyStart(fresh, old, keep), fresh.Sync()); err == nil {
		err = os.Rename(fresh.Name(), w.Path)
	}
	if err != nil {
		return errors.Join(err, fresh.Close(), os.Remove(fresh.Name()))
	}
	if w.file != nil {
		_ = w.file.Close() // nothing in it counts any longer
	}
	w.file, w.size = fresh, keep
	return syncDir(dir)
}

func (w *Writer) copyStart(to, old *os.File, size int64) error {
	if size == 0 {
		return nil
	}
	_, err := old.Seek(0, io.SeekStart)
	if err == nil {
		_, err = io.CopyN(to, old, size)
	}
	if old == nil || errors.Is(err, io.EOF) {
		return actor.Invalid(fmt.Errorf("%s no longer has the %d bytes that it had at the checkpoint; restore it, or start a new run", w.Path, size))
	}
	return err
}

// removeLeftovers also stops an earlier writer that is paused in replace from finishing.
func removeLeftovers(dir, prefix string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	_ = dir.Sync() // some network file systems cannot
	return dir.Close()
}
