// Package logfile keeps an actor's log under a limit, by leaving out its middle.
//
// A log that has been cut is its first KeptStart bytes, a marker that counts what is left out, and its end.
// A position counts all bytes that were ever written, so it stays valid across cuts.
package logfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/callboard/callboard/internal/base/files"
)

// A log that would pass Limit is cut down to its first KeptStart bytes, and about its last KeptEnd.
const (
	Limit     = 32 << 20
	KeptStart = 4 << 20
	KeptEnd   = 8 << 20
)

const (
	markerFormat = "\n[callboard: %d bytes are left out here, since a log holds at most 32 MiB]\n"
	// The umask narrows these.
	fileMode, folderMode = 0o666, 0o777
)

// Marker returns the line that stands for so many bytes.
func Marker(leftOut int64) []byte { return fmt.Appendf(nil, markerFormat, leftOut) }

// Reader reads a log as it was when it was opened.
type Reader struct {
	*os.File
	size int64
	// Both are 0 unless it has been cut.
	leftOut, markerSize int64
}

// Open opens a log for reading.
func Open(path string) (*Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r, err := inspect(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

func inspect(file *os.File) (*Reader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	r, text := &Reader{File: file, size: info.Size()}, make([]byte, 2*len(markerFormat))
	n, _ := file.ReadAt(text, KeptStart) // most logs are shorter
	var leftOut int64
	if _, err := fmt.Sscanf(string(text[:n]), markerFormat, &leftOut); err == nil && leftOut > 0 {
		r.leftOut, r.markerSize = leftOut, int64(len(Marker(leftOut)))
	}
	return r, nil
}

// End returns the position after the last byte.
func (r *Reader) End() int64 { return r.size - r.markerSize + r.leftOut }

// Next returns up to limit bytes from a position, or a marker in place of those that are left out, and the position after them.
func (r *Reader) Next(position, limit int64) (data []byte, next int64, err error) {
	offset, end := position, r.size
	switch resume := KeptStart + r.leftOut; {
	case r.leftOut == 0:
	case position < KeptStart:
		end = KeptStart
	case position < resume:
		return Marker(resume - position), resume, nil
	default:
		offset += r.markerSize - r.leftOut
	}
	data = make([]byte, max(min(limit, end-offset), 0))
	n, err := r.ReadAt(data, offset)
	return data[:n], position + int64(n), err
}

// Writer appends to whichever file is at its path. It is not safe for concurrent use.
type Writer struct {
	path string
	file *os.File
}

// Append opens a log for writing, and makes it if need be.
func Append(path string) (*Writer, error) {
	w := &Writer{path: path}
	return w, w.reopen()
}

func (w *Writer) reopen() error {
	if err := os.MkdirAll(filepath.Dir(w.path), folderMode); err != nil {
		return err
	}
	file, err := os.OpenFile(w.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, fileMode)
	if err == nil {
		_ = w.file.Close() // there is none at first
		w.file = file
	}
	return err
}

// Restore writes a log that was removed again, and goes on in one that has taken its place.
func (w *Writer) Restore() error {
	ours, stale := w.file.Stat()
	there, err := os.Stat(w.path)
	switch {
	case err == nil && stale == nil && os.SameFile(ours, there):
		return nil
	case errors.Is(err, os.ErrNotExist) && stale == nil:
		return w.rewrite(io.NewSectionReader(w.file, 0, ours.Size()))
	}
	return w.reopen()
}

// Write takes at most KeptEnd bytes at once.
func (w *Writer) Write(data []byte) (int, error) {
	_ = w.Restore() // if that fails, a later one finds the data in the old file
	info, err := w.file.Stat()
	if err == nil && info.Size()+int64(len(data)) > Limit {
		err = w.cut()
	}
	if err != nil {
		return 0, err
	}
	return w.file.Write(data)
}

func (w *Writer) cut() error {
	r, err := inspect(w.file)
	if err != nil {
		return err
	}
	from, line := r.size-KeptEnd, make([]byte, 4<<10)
	n, _ := r.ReadAt(line, from)
	from += int64(bytes.IndexByte(line[:n], '\n') + 1)
	marker := Marker(r.leftOut + from - KeptStart - r.markerSize)
	return w.rewrite(io.MultiReader(io.NewSectionReader(r, 0, KeptStart), bytes.NewReader(marker), io.NewSectionReader(r, from, r.size-from)))
}

// rewrite puts a whole new file at the path, so that no reader sees half of it.
func (w *Writer) rewrite(content io.Reader) error {
	info, err := w.file.Stat()
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(w.path), folderMode)); err != nil {
		return err
	}
	err = files.Replace(info.Mode().Perm(), w.path, filepath.Dir(w.path), func(next io.Writer) error {
		_, err := io.Copy(next, content)
		return err
	})
	if err != nil {
		return err
	}
	return w.reopen()
}

// Close closes the file.
func (w *Writer) Close() error { return w.file.Close() }
