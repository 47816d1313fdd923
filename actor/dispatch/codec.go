package dispatch

import (
	"fmt"

	"github.com/callboard/callboard/batching"
)

// Codec converts between a struct of columns and a batch.
type Codec[T any] struct {
	Read  func(*Reader) T
	Write func(*Writer, T)
}

// BatchCodec serves methods that take or return a *batching.Batch.
var BatchCodec = Codec[*batching.Batch]{
	Read: func(r *Reader) *batching.Batch { return r.batch },
	Write: func(w *Writer, batch *batching.Batch) {
		if batch == nil {
			return
		}
		for _, name := range batch.Names() {
			column, _ := batch.Column(name)
			w.Set(name, column)
		}
	},
}

// Decode reads a batch into a T. For the output of a method that expands,
// parents is each row's parent, and otherwise nil.
func (c Codec[T]) Decode(batch *batching.Batch, parents []int) (T, error) {
	r := Reader{Parents: parents, batch: batch}
	value := c.Read(&r)
	return value, r.err
}

// Encode turns a T into a batch with numbered rows.
func (c Codec[T]) Encode(value T) (*batching.Batch, error) {
	var w Writer
	c.Write(&w, value)
	return w.batch()
}

// Reader hands out a batch's columns, and remembers the first error.
type Reader struct {
	// Parents is what [Codec.Decode] was given.
	Parents []int

	batch *batching.Batch
	err   error
}

// Read returns the named column in the form that as gives it.
func Read[T any](r *Reader, name string, as func(batching.Column) (T, error)) T {
	if _, ok := r.batch.Column(name); !ok && r.err == nil {
		r.err = fmt.Errorf("the column %q is missing; the batch has %q", name, r.batch.Names())
	}
	return ReadOptional(r, name, as)
}

// ReadOptional is [Read], but returns the zero value for a missing column.
func ReadOptional[T any](r *Reader, name string, as func(batching.Column) (T, error)) (value T) {
	column, ok := r.batch.Column(name)
	if !ok || r.err != nil {
		return value
	}
	value, err := as(column)
	if err != nil {
		r.err = fmt.Errorf("column %q: %w", name, err)
	}
	return value
}

// AsStored is the form for a method that takes a column of any type.
func AsStored(column batching.Column) (batching.Column, error) { return column, nil }

// Writer collects columns, and remembers the first error.
type Writer struct {
	// Parents is the position of each row's parent, for a method that expands.
	Parents []int

	columns map[string]batching.Column
	err     error
}

// Set adds a column.
func (w *Writer) Set(name string, column batching.Column) {
	if w.columns == nil {
		w.columns = map[string]batching.Column{}
	}
	w.columns[name] = column
}

// Write adds the column that from makes of value.
func Write[T any](w *Writer, name string, value T, from func(T) (batching.Column, error)) {
	column, err := from(value)
	if err != nil && w.err == nil {
		w.err = fmt.Errorf("column %q: %w", name, err)
	}
	w.Set(name, column)
}

// batch returns the columns as a batch with numbered rows.
func (w *Writer) batch() (*batching.Batch, error) {
	if w.err != nil {
		return nil, w.err
	}
	return batching.New(w.columns)
}
