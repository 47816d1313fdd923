package runfolder

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/callboard/callboard/internal/head/state"
)

// flushEvery keeps the lines that a crash can lose well within those that raft remembers.
const flushEvery = state.RecentSteps / 2

// journal is a JSON Lines file whose lines are numbered by one key.
type journal struct {
	folder    *Folder
	name, key string
	file      *os.File
	// last is the number of the last line written.
	last      int64
	unflushed int
}

// rebuild replaces the file with its own older lines and then recent, which
// ends at number last. A deposed leader is left appending to the old file.
func (j *journal) rebuild(recent []json.RawMessage, last int64) error {
	j.close()
	path := filepath.Join(j.folder.out, j.name)
	// Opened before the rename, the file can only ever be this leader's own.
	file, err := os.CreateTemp(j.folder.own, j.name)
	if err != nil {
		return err
	}
	j.file, j.last = file, last-int64(len(recent))
	writer := bufio.NewWriter(file)
	err = scanJournal(path, j.key, func(number int64, line []byte) {
		if number <= j.last {
			_, _ = writer.Write(line) // Flush reports it
		}
	})
	if err = errors.Join(err, writer.Flush()); err == nil {
		err = errors.Join(j.append(recent, last), file.Chmod(0o644), j.flush())
	}
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		j.close()
		_ = os.Remove(file.Name())
	}
	return err
}

// append writes those of recent, which ends at number last, that are new.
func (j *journal) append(recent []json.RawMessage, last int64) error {
	var text []byte
	for _, line := range recent[min(max(int64(len(recent))-(last-j.last), 0), int64(len(recent))):] {
		text = append(append(text, line...), '\n')
		j.unflushed++
	}
	if len(text) == 0 {
		return nil
	}
	j.last = last
	if err := j.write(text); err != nil || j.unflushed < flushEvery {
		return err
	}
	return j.flush()
}

func (j *journal) write(lines []byte) error {
	_, err := j.file.Write(lines)
	return j.named(err)
}

func (j *journal) flush() error {
	j.unflushed = 0
	return j.named(j.file.Sync())
}

// named puts the file's own path in an error, in place of the one that it was created under.
func (j *journal) named(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		pathErr.Path = filepath.Join(j.folder.out, j.name)
	}
	return err
}

func (j *journal) close() {
	_ = j.file.Close() // every write was checked, and a nil file just says so
	j.file = nil
}

// scanJournal visits each whole, readable line. A crash may have torn the last.
func scanJournal(path, key string, visit func(number int64, line []byte)) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	for reader := bufio.NewReader(file); ; {
		line, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var fields map[string]json.RawMessage
		var number int64
		if json.Unmarshal(line, &fields) == nil && json.Unmarshal(fields[key], &number) == nil {
			visit(number, line)
		}
	}
}
