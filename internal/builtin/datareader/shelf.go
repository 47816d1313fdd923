package datareader

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

const (
	// maxOpenFiles bounds the files that are read in place. Later ones are copied.
	maxOpenFiles = 512
	// An entry is a record's offset, length, checksum and source, which is 0 for the copies.
	entryBytes = 8 + 4 + 4 + 4
	// scratchMemory is how much of the index, and of the copies, waits in memory.
	scratchMemory = 1 << 20
	aheadBytes    = 32 << 10
)

// shelf finds records by number, in memory that does not grow with them. A
// record stays in its file if that has it as plain JSON, and is copied otherwise.
type shelf struct {
	index, copies scratch
	sources       []source
}

type source struct {
	name string
	file *os.File
}

// window is the bytes that were last read of a file. Records are cut from it, so it is replaced and never changed.
type window struct {
	file   *os.File
	offset int64
	data   []byte
}

// read returns fewer bytes if the file ends. It also fetches about so many following records, which saves a system call for each.
func (w *window) read(file *os.File, offset int64, size, following int) ([]byte, error) {
	if file != w.file || offset < w.offset || offset+int64(size) > w.offset+int64(len(w.data)) {
		data := make([]byte, size+min(2*size*following, aheadBytes))
		n, err := file.ReadAt(data, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		*w = window{file, offset, data[:n]}
	}
	rest := w.data[offset-w.offset:]
	return slices.Clip(rest[:min(size, len(rest))]), nil
}

// note adds a record that the last of the sources has at this offset.
func (s *shelf) note(object value.Value, offset int64) error {
	return s.addEntry(object, offset, len(s.sources))
}

// copy adds a record by keeping it.
func (s *shelf) copy(object value.Value) error {
	if err := s.addEntry(object, s.copies.size(), 0); err != nil {
		return err
	}
	return s.copies.append(object)
}

func (s *shelf) addEntry(object value.Value, offset int64, source int) error {
	var entry [entryBytes]byte
	binary.LittleEndian.PutUint64(entry[0:], uint64(offset))
	binary.LittleEndian.PutUint32(entry[8:], uint32(len(object)))
	binary.LittleEndian.PutUint32(entry[12:], crc32.ChecksumIEEE(object))
	binary.LittleEndian.PutUint32(entry[16:], uint32(source))
	return s.index.append(entry[:])
}

// get is told how many of the following records are wanted too.
func (s *shelf) get(number int64, through *window, following int) (object value.Value, copied bool, err error) {
	var entry [entryBytes]byte
	if err := s.index.readAt(entry[:], number*entryBytes); err != nil {
		return nil, false, err
	}
	offset, sum, from := int64(binary.LittleEndian.Uint64(entry[0:])), binary.LittleEndian.Uint32(entry[12:]), binary.LittleEndian.Uint32(entry[16:])
	size := int(binary.LittleEndian.Uint32(entry[8:]))
	if from == 0 {
		object = make(value.Value, size)
		return object, true, s.copies.readAt(object, offset)
	}
	source := s.sources[from-1]
	switch object, err = through.read(source.file, offset, size, following); {
	case err != nil:
		return nil, false, fmt.Errorf("reading %s: %w", source.name, err)
	case len(object) < size || crc32.ChecksumIEEE(object) != sum:
		return nil, false, actor.Invalid(changed(source.name))
	}
	return object, false, nil
}

func (s *shelf) close() error {
	err := errors.Join(s.index.close(), s.copies.close())
	for _, source := range s.sources {
		err = errors.Join(err, source.file.Close())
	}
	return err
}

// scratch is bytes that only grow. All but the last go to a file without a name, which a kill cannot leave behind.
type scratch struct {
	file    *os.File
	written int64
	tail    []byte
}

func (s *scratch) size() int64 { return s.written + int64(len(s.tail)) }

// append never parts what it is given, so that readAt finds it in one place.
func (s *scratch) append(data []byte) (err error) {
	if s.tail = append(s.tail, data...); len(s.tail) < scratchMemory {
		return nil
	}
	if s.file == nil {
		s.file, err = createUnnamed()
	}
	if err == nil {
		_, err = s.file.Write(s.tail)
	}
	if err != nil {
		return scratchError(err, s.written)
	}
	s.written, s.tail = s.size(), s.tail[:0]
	return nil
}

func (s *scratch) readAt(data []byte, offset int64) (err error) {
	if offset >= s.written {
		copy(data, s.tail[offset-s.written:])
	} else if _, err = s.file.ReadAt(data, offset); err != nil {
		return fmt.Errorf("reading the data's index: %w", err)
	}
	return nil
}

func (s *scratch) close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}

func createUnnamed() (file *os.File, err error) {
	const pattern = "callboard-data-"
	if os.Getenv("TMPDIR") == "" {
		file, _ = os.CreateTemp("/var/tmp", pattern) // /tmp is often memory, so it is the second choice
	}
	if file == nil {
		if file, err = os.CreateTemp("", pattern); err != nil {
			return nil, err
		}
	}
	return file, os.Remove(file.Name())
}

func scratchError(err error, written int64) error {
	host, _ := os.Hostname() // it only adds to the message
	cause := "cannot be written"
	if files.IsFull(err) {
		cause = fmt.Sprintf("filled the disk after %d MiB", written>>20)
	}
	return fmt.Errorf("the data's temporary files %s on %s (%w); start the worker with TMPDIR set to a folder on a disk with room", cause, host, err)
}
