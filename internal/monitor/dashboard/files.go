package dashboard

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	// maxLineBytes is also the most of a file that is read whole.
	maxLineBytes = 8 << 20
	// markBytes is how much of what a tail has read must still be there, for the file to count as the same.
	markBytes = 256
)

// open opens a regular file in a run folder. No link leads out of the folder,
// or whoever may read runs could be shown the cluster token.
func open(out, name string) (*os.File, fs.FileInfo, error) {
	root, err := os.OpenRoot(out)
	if err != nil {
		return nil, nil, err
	}
	defer root.Close()
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe must not hold the request up
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", filepath.Join(out, name))
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, info, nil
}

func readFile(out, name string) ([]byte, error) {
	file, info, err := open(out, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info.Size() > maxLineBytes {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", name, maxLineBytes>>20)
	}
	return readRange(file, 0, info.Size())
}

func readRange(file *os.File, from, to int64) ([]byte, error) {
	return io.ReadAll(io.NewSectionReader(file, from, to-from))
}

func readJSON(out, name string, value any) error {
	text, err := readFile(out, name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, value); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// lastLine returns a file's last whole line, or nil, and when the file was last written.
func lastLine(out, name string) (last map[string]json.RawMessage, written time.Time) {
	file, info, err := open(out, name)
	if err != nil {
		return nil, time.Time{}
	}
	defer file.Close()
	for _, size := range []int64{8 << 10, 256 << 10} {
		text, _ := readRange(file, max(info.Size()-size, 0), info.Size())
		text = text[:max(bytes.LastIndexByte(text, '\n'), 0)]
		if json.Unmarshal(text[bytes.LastIndexByte(text, '\n')+1:], &last) == nil {
			break
		}
	}
	return last, info.ModTime()
}

// digest is what is kept of a JSON Lines file.
type digest[T any] interface {
	*T
	// add takes the line that starts at an offset in the file.
	add(text []byte, offset int64) error
}

// tail keeps a digest up to date with a file that is appended to, and now and then replaced.
type tail[T any, D digest[T]] struct {
	digest T
	file   fs.FileInfo
	offset int64
	mark   []byte
	lines  int
	// skipped says what is wrong with the first line that was left out.
	skipped error
}

// update reads what is new. A file that does not exist is empty.
func (t *tail[T, D]) update(out, name string) error {
	file, info, err := open(out, name)
	if err != nil {
		if *t = (tail[T, D]{}); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	defer file.Close()
	return t.read(file, info)
}

func (t *tail[T, D]) read(file *os.File, info fs.FileInfo) (err error) {
	// A new file may have been given the inode of one before it.
	if mark, _ := readRange(file, t.offset-int64(len(t.mark)), t.offset); !os.SameFile(t.file, info) || !bytes.Equal(mark, t.mark) {
		*t = tail[T, D]{}
	}
	t.file = info
	unread := info.Size() - t.offset
	reader := bufio.NewReaderSize(io.NewSectionReader(file, t.offset, unread), int(min(unread+1, maxLineBytes)))
	for length := 0; ; {
		var text []byte
		text, err = reader.ReadSlice('\n')
		if length += len(text); errors.Is(err, bufio.ErrBufferFull) {
			continue
		} else if err != nil {
			break // the last line waits until it is whole
		}
		var problem error
		if t.lines++; length > len(text) {
			problem = fmt.Errorf("it is over the limit of %d MiB", maxLineBytes>>20)
		} else if len(bytes.TrimSpace(text)) > 0 {
			problem = D(&t.digest).add(text, t.offset)
		}
		if problem != nil && t.skipped == nil {
			t.skipped = fmt.Errorf("line %d of %s is left out: %w", t.lines, info.Name(), problem)
		}
		t.offset, t.mark, length = t.offset+int64(length), append(t.mark[:0], text[max(len(text)-markBytes, 0):]...), 0
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
