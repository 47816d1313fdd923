// Package datareader holds the built-in actor that reads a pipeline's data.
package datareader

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/builtin/datareader/formats"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// maxSources tells a column of sources from one of ids or addresses, by which no metrics can be reported.
const maxSources = 256

// recordColumn carries the row count when no other column is delivered.
const recordColumn = "__record__"

// Reader checks all of a dataset's files once, and then reads records by number.
//
//callboard:actor name=data-reader
type Reader struct {
	// Paths are files, folders or patterns.
	Paths []string `callboard:"required"`
	// Parts has what else is said of each path. The plans of the first release have none.
	Parts []Part
	// Format and Separator are found out where they are empty.
	Format, Separator string
	// Mapping gives a column the value at a path in the record.
	Mapping map[string]string
	// Key names this data in the pipeline file.
	Key string
	// Columns are what the stages want, in the types that they declare.
	Columns []spec.Column
	// AllColumns delivers the data's other columns too.
	AllColumns bool
	// Source is the column that says where a record is from. It is delivered if the data has it, whatever it holds.
	Source string
	// Digest, if set, is what the data must still have.
	Digest string
	// Commits has those to read on the hub, by OWNER/NAME@REVISION. Other revisions are read as they are now.
	Commits map[string]string
	// Seed is for the maps.
	Seed uint64

	mapping   mapping
	shelf     shelf
	info      Info
	delivered []column
}

// Info describes a dataset.
type Info struct {
	Records int64 `json:"records"`
	// Columns has every top-level key and mapped column. Those that are delivered have the type given here.
	Columns []spec.Column `json:"columns"`
	Digest  string        `json:"digest"`
	// Sources counts the values of the column Source. It is 0 if there are over maxSources.
	Sources  int               `json:"sources,omitempty"`
	Parts    []PartInfo        `json:"parts"`
	Commits  map[string]string `json:"commits,omitempty"`
	Warnings []string          `json:"warnings,omitempty"`
}

// Setup finds the files and checks every record.
func (r *Reader) Setup(ctx context.Context) error {
	r.Key = cmp.Or(r.Key, "data")
	r.mapping = mapping{key: r.Key, paths: r.Mapping}
	err := r.survey(ctx)
	if err != nil {
		_ = r.shelf.close() // nothing in it is wanted
	}
	if _, ok := errors.AsType[*formats.Mistake](err); ok {
		return actor.Invalid(err)
	}
	return err
}

func (r *Reader) survey(ctx context.Context) error {
	in := newIntake(r)
	defer in.close()
	parts, err := in.findFiles(ctx)
	if err != nil {
		return actor.Invalid(err)
	}
	for _, part := range parts {
		if err := in.addPart(ctx, part); err != nil {
			return err
		}
	}
	s, name := in.survey, strings.Join(r.Paths, ", ")
	mapped := slices.IndexFunc(parts, func(p *part) bool { return p.Map != "" })
	switch r.info.Digest = in.digest.String(); {
	case r.Digest != "" && r.Digest != r.info.Digest && mapped >= 0:
		return actor.Invalid(fmt.Errorf("%s gives other records than when the run began; if the data and what %s reads are as they were, "+
			"take the time, uuid and unseeded generators out of that function", name, parts[mapped].mapName()))
	case r.Digest != "" && r.Digest != r.info.Digest:
		return actor.Invalid(changed(name))
	case s.records == 0 && mapped >= 0 && parts[mapped].info.Dropped > 0:
		return actor.Invalid(parts[mapped].allDropped())
	case s.records == 0:
		return actor.Invalid(noRecords(name))
	}
	if r.info.Records = s.records; len(s.sources) <= maxSources {
		r.info.Sources = len(s.sources)
	}
	for _, column := range s.columns() {
		if r.info.Columns = append(r.info.Columns, column.Column); s.delivers(column.Name) {
			r.delivered = append(r.delivered, column)
		}
	}
	return s.checkPaths()
}

func changed(name string) error {
	return fmt.Errorf("%s has changed since the run began; put it back and use --resume, or go on with the new data with --resume --new-data", name)
}

func noRecords(name string) error {
	return fmt.Errorf("%s has no records; it needs a JSON object for each, or rows below a line of column names", name)
}

// Close closes the files.
func (r *Reader) Close(context.Context) error { return r.shelf.close() }

// Inspect describes the data.
//
//callboard:method values
func (r *Reader) Inspect(context.Context) (Info, error) { return r.info, nil }

// Read returns the records with these numbers, which count from 0 across the files and may repeat.
func (r *Reader) Read(_ context.Context, records []int64) (*batching.Batch, error) {
	values, current := make([][]value.Value, len(r.delivered)), row{}
	for i := range values {
		values[i] = make([]value.Value, 0, len(records))
	}
	var through window
	for at, last := 0, 0; at < len(records); at++ {
		for last = max(last, at); last+1 < len(records) && records[last+1] == records[last]+1; {
			last++
		}
		if err := r.load(records[at], current, &through, last-at); err != nil {
			return nil, err
		}
		for i, column := range r.delivered {
			v := current[column.Name]
			if column.settle != nil {
				v = column.settle(v)
			}
			values[i] = append(values[i], v)
		}
	}
	if len(r.delivered) == 0 {
		return batching.New(map[string]batching.Column{recordColumn: batching.FromScalars(records)})
	}
	columns := make(map[string]batching.Column, len(r.delivered))
	for i, column := range r.delivered {
		var err error
		if columns[column.Name], err = toColumn(column.Type, values[i]); err != nil {
			return nil, fmt.Errorf("%q %w", column.Name, err)
		}
	}
	return batching.New(columns)
}

func (r *Reader) load(number int64, into row, through *window, following int) error {
	if number < 0 || number >= r.info.Records {
		return fmt.Errorf("there is no record %d among the %d of %s", number, r.info.Records, r.Key)
	}
	object, copied, err := r.shelf.get(number, through, following)
	if err != nil {
		return err
	}
	if clear(into); copied {
		return mapping{}.fill(into, object) // a copy is mapped already
	}
	return r.mapping.fill(into, object)
}
