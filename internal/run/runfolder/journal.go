package runfolder

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/run/history"
)

// flushEvery keeps the lines that a crash can lose well within those that raft remembers.
const flushEvery = history.RecentSteps / 2

// numbering returns a line's number, if it can be read.
type numbering func(line []byte) (int64, bool)

func byKey(key string) numbering {
	return func(line []byte) (number int64, _ bool) {
		var fields map[string]json.RawMessage
		ok := json.Unmarshal(line, &fields) == nil && json.Unmarshal(fields[key], &number) == nil
		return number, ok
	}
}

// journal is a JSON Lines file whose lines are numbered.
type journal struct {
	folder *Folder
	name   string
	number numbering
	// mode is public unless it is set.
	mode fs.FileMode
	file *os.File
	// size is the bytes in the file, and last the number of its last line.
	size, last int64
	unflushed  int
}

func (j *journal) path() string { return filepath.Join(j.folder.out, j.name) }

// rebuild replaces the file with its own older lines and then recent, which
// ends at number last. A deposed leader is left appending to the old file.
func (j *journal) rebuild(recent []json.RawMessage, last int64) error {
	if j.file != nil {
		if err := j.restore(); err != nil {
			return err
		}
	}
	err := j.replace(func(w *bufio.Writer) error {
		err := scanJournal(j.path(), j.number, func(number int64, line []byte) {
			if number <= last-int64(len(recent)) {
				_, _ = w.Write(line) // Flush reports it
			}
		})
		_, _ = w.Write(joinLines(recent))
		return err
	})
	if err == nil {
		j.last = last
	}
	return err
}

func (j *journal) replace(fill func(*bufio.Writer) error) error {
	// Opened before the rename, the file can only ever be this leader's own.
	file, err := files.CreateSuccessor(j.path(), j.folder.own, cmp.Or(j.mode, files.Public))
	if err != nil {
		return err
	}
	writer := bufio.NewWriter(file)
	err = errors.Join(fill(writer), writer.Flush(), file.Sync())
	size, seekErr := file.Seek(0, io.SeekCurrent)
	if err = errors.Join(err, seekErr); err == nil {
		err = os.Rename(file.Name(), j.path())
	}
	if err != nil {
		_, _ = file.Close(), os.Remove(file.Name())
		return j.named(err)
	}
	j.close()
	j.file, j.size, j.unflushed = file, size, 0
	return nil
}

// restore puts the file back if it was removed or replaced, as by an editor or a tool that syncs folders.
func (j *journal) restore() error {
	ours, err := j.file.Stat()
	if err != nil {
		return j.named(err)
	}
	if ours.Size() < j.size {
		return fmt.Errorf("%s was cut short by another program, from %d bytes to %d", j.path(), j.size, ours.Size())
	}
	if isNamed(ours, j.path()) {
		return nil
	}
	if err := j.folder.hold(); err != nil {
		return err
	}
	return j.replace(func(w *bufio.Writer) error {
		_, err := w.ReadFrom(io.NewSectionReader(j.file, 0, j.size))
		return err
	})
}

// isNamed reports whether a path still leads to an open file.
func isNamed(open fs.FileInfo, path string) bool {
	named, _ := os.Stat(path)
	return os.SameFile(open, named)
}

func joinLines(lines []json.RawMessage) (text []byte) {
	for _, line := range lines {
		text = append(append(text, line...), '\n')
	}
	return text
}

// append writes those of recent, which ends at number last, that are new.
func (j *journal) append(recent []json.RawMessage, last int64) error {
	fresh := recent[min(max(int64(len(recent))-(last-j.last), 0), int64(len(recent))):]
	if len(fresh) == 0 {
		return nil
	}
	if err := j.write(joinLines(fresh)); err != nil {
		return err
	}
	if j.last, j.unflushed = last, j.unflushed+len(fresh); j.unflushed < flushEvery {
		return nil
	}
	return j.flush()
}

// write goes by the size that it knows, so that another try overwrites what a failed one has left.
func (j *journal) write(lines []byte) error {
	if err := j.restore(); err != nil {
		return err
	}
	if _, err := j.file.WriteAt(lines, j.size); err != nil {
		return j.named(err)
	}
	j.size += int64(len(lines))
	return nil
}

func (j *journal) flush() error {
	j.unflushed = 0
	return j.named(j.file.Sync())
}

// named puts the file's own path in an error, in place of the one that it was created under.
func (j *journal) named(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		pathErr.Path = j.path()
	}
	return err
}

func (j *journal) close() {
	_ = j.file.Close() // every write was checked, and a nil file just says so
	j.file = nil
}

// scanJournal visits each line that is whole and readable.
func scanJournal(path string, numberOf numbering, visit func(number int64, line []byte)) error {
	return scanLines(path, func(line []byte) {
		if number, ok := numberOf(line); ok {
			visit(number, line)
		}
	})
}

// scanLines visits each whole line. A crash may have torn the last.
func scanLines(path string, visit func(line []byte)) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	for reader := bufio.NewReaderSize(file, 1<<16); ; {
		line, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		visit(line)
	}
}

// ScanMetrics visits the lines of a run's metrics.jsonl.
func ScanMetrics(out string, visit func(step int64, line []byte)) error {
	return scanJournal(filepath.Join(out, MetricsName), byKey("step"), visit)
}
