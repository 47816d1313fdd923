// Package datareader holds the built-in actor that reads a pipeline's data.
package datareader

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

// recordColumn carries the row count when no other column is delivered.
const recordColumn = "__record__"

// record holds one row's values as JSON, whatever the file's format.
type record = map[string]json.RawMessage

// format is a data file in one of the formats. It knows nothing of columns.
type format interface {
	// scan visits all records in order, once. A mistake in the file is a *lineError.
	scan(ctx context.Context, visit func(line int, r record) error) error
	// read returns a record that scan has visited, counted from 0.
	read(index int) (record, error)
}

// lineError is a mistake in the data.
type lineError struct {
	line    int
	message string
}

func (e *lineError) Error() string { return fmt.Sprintf("%d: %s", e.line, e.message) }

func lineErrorf(line int, format string, args ...any) error {
	return &lineError{line, fmt.Sprintf(format, args...)}
}

// Reader checks a whole data file once, and then reads records by number.
//
//callboard:actor name=data-reader
type Reader struct {
	Paths                  []string `callboard:"required"`
	Format, Separator, Key string
	Mapping                map[string]string
	// Columns are what the stages want, in the types that they declare.
	Columns []spec.Column
	// AllColumns delivers the file's other columns too.
	AllColumns bool

	file      *os.File
	format    format
	info      Info
	delivered []spec.Column
}

// Info describes a data file.
type Info struct {
	Records int64 `json:"records"`
	// Columns has every top-level key, in the type in which it would be delivered.
	Columns []spec.Column `json:"columns"`
}

// Setup opens the file and checks every record.
func (r *Reader) Setup(ctx context.Context) (err error) {
	if r.file, err = r.open(actor.Locate(ctx, r.Paths[0])); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = r.file.Close()
		}
	}()
	r.format = &jsonLines{file: r.file}
	s := newSurvey(r.Columns, r.AllColumns)
	err = r.format.scan(ctx, s.add)
	if mistake, ok := errors.AsType[*lineError](err); ok {
		return actor.Invalid(fmt.Errorf("%s:%w", r.Paths[0], mistake))
	} else if err != nil {
		return fmt.Errorf("reading %s: %w", r.Paths[0], err)
	}
	if s.records == 0 {
		return actor.Invalid(fmt.Errorf("%s has no records; put one JSON object on each line", r.Paths[0]))
	}
	r.info = Info{Records: s.records, Columns: s.columns()}
	for _, column := range r.info.Columns {
		if _, wanted := s.wanted[column.Name]; wanted || r.AllColumns {
			r.delivered = append(r.delivered, column)
		}
	}
	return nil
}

func (r *Reader) open(path string) (*os.File, error) {
	// Opening a pipe would wait for a writer.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, actor.Invalid(fmt.Errorf("%s is not a regular file; name a JSON Lines file", r.Paths[0]))
	}
	file, err := os.Open(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, actor.Invalid(fmt.Errorf("cannot open %s: %w; check data.path, and that workers can see it", r.Paths[0], failure.Err))
	}
	return file, err
}

// Close closes the file.
func (r *Reader) Close(context.Context) error { return r.file.Close() }

// Inspect describes the file.
//
//callboard:method values
func (r *Reader) Inspect(context.Context) (Info, error) { return r.info, nil }

// Read returns the records with these numbers, which count from 0 and may repeat.
func (r *Reader) Read(_ context.Context, records []int64) (*batching.Batch, error) {
	rows := make([]record, len(records))
	for i, number := range records {
		if number < 0 || number >= r.info.Records {
			return nil, fmt.Errorf("there is no record %d among the %d of %s", number, r.info.Records, r.Paths[0])
		}
		var err error
		if rows[i], err = r.format.read(int(number)); err != nil {
			return nil, r.changed(err)
		}
	}
	if len(r.delivered) == 0 {
		return batching.New(map[string]batching.Column{recordColumn: batching.FromScalars(records)})
	}
	var keys []string
	for _, column := range r.delivered {
		keys = append(keys, column.Name)
	}
	values, err := batching.ToColumns(rows, batching.RecordOptions{Keys: keys})
	if err != nil {
		return nil, err
	}
	columns := make(map[string]batching.Column, len(keys))
	for _, column := range r.delivered {
		if columns[column.Name], err = toColumn(column.Type, values[column.Name]); err != nil {
			return nil, r.changed(fmt.Errorf("%q %w", column.Name, err))
		}
	}
	return batching.New(columns)
}

// changed explains an error in what Setup had found sound.
func (r *Reader) changed(err error) error {
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("reading %s: %w", r.Paths[0], err)
	}
	return actor.Invalid(fmt.Errorf("%s has changed since the run began (%w); leave it alone while a run reads it", r.Paths[0], err))
}
