package runfolder

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/run/timeline"
)

// board keeps a TensorBoard event file in line with metrics.jsonl.
type board struct {
	folder *Folder
	file   *os.File
	path   string
	last   int64
}

// rebuild replaces the event file with one made from metrics.jsonl. It has a later name, so a running
// TensorBoard moves on to it. The old file is emptied, since that would stop for good if it were gone.
func (b *board) rebuild() error {
	b.close()
	f, now := b.folder, time.Now()
	dir := filepath.Join(f.out, tensorBoardDir)
	earlier, _ := os.ReadDir(dir)
	file, err := files.CreateSuccessor(filepath.Join(f.out, MetricsName), f.own, files.Public)
	if err != nil {
		return err
	}
	b.file, b.last = file, 0
	times := make(map[int64]time.Time)
	writer := bufio.NewWriter(file)
	_, _ = writer.Write(appendEventHeader(nil, now)) // Flush reports it
	err = errors.Join(
		scanJournal(filepath.Join(f.out, TimingsName), byKey("step"), func(step int64, line []byte) {
			var timing struct{ Time time.Time }
			if json.Unmarshal(line, &timing) == nil {
				times[step] = timing.Time
			}
		}),
		scanJournal(filepath.Join(f.out, MetricsName), byKey("step"), func(step int64, line []byte) {
			if at, known := times[step]; known {
				now = at
			}
			b.last = step
			_, _ = writer.Write(appendScalars(nil, now, step, Scalars(line)))
		}),
		writer.Flush(), os.MkdirAll(dir, 0o755))
	if err == nil {
		b.path = filepath.Join(dir, eventFileName(time.Now()))
		err = os.Rename(file.Name(), b.path)
	}
	for _, entry := range earlier {
		// Actors may write files of their own here.
		if info, _ := entry.Info(); err == nil && info != nil && info.Size() > 0 && strings.Contains(entry.Name(), ".callboard.") {
			err = f.write(filepath.Join(dir, entry.Name()), nil)
		}
	}
	return err
}

// append writes those of recent, which ends at step last, that are new.
func (b *board) append(recent []json.RawMessage, last int64, timings []*timeline.Step) error {
	if ours, _ := b.file.Stat(); !isNamed(ours, b.path) {
		if err := errors.Join(b.folder.restore(), b.rebuild()); err != nil {
			return err
		}
	}
	at := time.Now()
	if len(timings) > 0 {
		at = timings[len(timings)-1].Time
	}
	var records []byte
	for step := max(b.last, last-int64(len(recent))) + 1; step <= last; step++ {
		records = appendScalars(records, at, step, Scalars(recent[int64(len(recent))-1-(last-step)]))
	}
	if b.last = last; len(records) == 0 {
		return nil
	}
	_, err := b.file.Write(records)
	return err
}

func (b *board) close() { _ = b.file.Close() } // every write was checked, and a nil file just says so

// LastScalars returns the metrics in the last of some lines, if there is one.
func LastScalars(lines []json.RawMessage) map[string]float64 {
	if len(lines) == 0 {
		return nil
	}
	return Scalars(lines[len(lines)-1])
}

// Scalars returns the metrics in a line of metrics.jsonl.
func Scalars(line []byte) map[string]float64 {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(line, &fields) // it has been read before
	values := make(map[string]float64, len(fields))
	for name, text := range fields {
		// What is not finite is written as a string.
		if value, err := strconv.ParseFloat(strings.Trim(string(text), `"`), 64); err == nil && name != "step" {
			values[name] = value
		}
	}
	return values
}
