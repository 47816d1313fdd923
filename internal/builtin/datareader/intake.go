package datareader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/internal/builtin/datareader/formats"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// errEnough ends a scan at the end of a range.
var errEnough = errors.New("no more records are wanted")

// intake brings each path's records through its range and its map to the survey and the shelf.
type intake struct {
	*Reader
	survey *survey
	digest *formats.Digest
	// One helper fetches and converts files. The user's code has another, since it may hide the packages for that.
	files, functions helper

	// file is the one that is being scanned, and inPlace says that the shelf has taken it over.
	file    source
	inPlace bool
	columns row
	kept    []byte
}

func newIntake(r *Reader) *intake {
	in := &intake{Reader: r, survey: newSurvey(r.Columns, r.AllColumns, r.mapping), digest: formats.NewDigest(), columns: row{}}
	in.survey.source = r.Source
	return in
}

func (in *intake) close() {
	in.files.close()
	in.functions.close()
}

func (in *intake) options() formats.Options {
	options := formats.Options{
		Key: in.Key, Format: in.Format, Separator: in.Separator, AllColumns: in.AllColumns, Kept: in.Source, Wanted: slices.Sorted(maps.Values(in.Mapping)), Digest: in.digest,
	}
	for _, column := range in.Columns {
		if options.Wanted = append(options.Wanted, in.mapping.pathOf(column.Name)); column.Prefers != "" {
			options.Wanted = append(options.Wanted, in.mapping.pathOf(column.Prefers))
		}
	}
	return options
}

func (in *intake) addPart(ctx context.Context, p *part) error {
	var count int64
	if p.Split.needsCount() {
		counting := formats.Options{Key: in.Key, Format: in.Format, Separator: in.Separator, Digest: formats.NewDigest()}
		if _, err := in.scanRange(ctx, p, counting, 0, math.MaxInt64, func(formats.Record) error { count++; return nil }, func() error { return nil }); err != nil {
			return err
		}
	}
	options, add, endFile, before := in.options(), in.add, in.survey.endFile, in.survey.records
	if p.Map != "" {
		m, err := in.newMapper(ctx, p)
		if err != nil {
			return err
		}
		// The map gets all columns under the file's own names, and what it returns is summed up in place of the files.
		options.AllColumns, options.Wanted, options.Digest = true, nil, formats.NewDigest()
		add, endFile = m.add, func() error { return cmp.Or(m.finish(), in.survey.endFile()) }
	}
	from, to := p.Split.bounds(count)
	seen, err := in.scanRange(ctx, p, options, from, to, add, endFile)
	if p.info.Records = in.survey.records - before; p.Split.isRange() && p.Map == "" {
		fmt.Fprintf(in.digest, "[%d:%d]", from, seen)
	}
	if p.Share > 0 {
		fmt.Fprintf(in.digest, "%d records have the share %d", p.info.Records, p.Share)
	}
	switch in.info.Parts = append(in.info.Parts, p.info); {
	case err != nil || p.info.Records > 0:
		return err
	case p.Split.needsCount() && count == 0:
		return actor.Invalid(noRecords(p.info.Name))
	case p.info.Dropped == 0 && p.Split.isRange():
		return actor.Invalid(fmt.Errorf("%s has no records in that range, as it %s; change the split", p.info.Name, whyNone(from, to, max(seen, count))))
	case p.info.Dropped == 0 && p.Share > 0:
		return actor.Invalid(noRecords(p.info.Name))
	case p.Share > 0:
		return actor.Invalid(p.allDropped())
	case p.info.Dropped > 0:
		in.info.Warnings = append(in.info.Warnings, p.allDropped().Error())
	}
	return nil
}

func whyNone(from, to, count int64) string {
	if from >= to {
		return fmt.Sprintf("would run from %d to %d", from, to)
	}
	return fmt.Sprintf("has %d in all", count)
}

// scanRange returns how many records it has come past.
func (in *intake) scanRange(ctx context.Context, p *part, options formats.Options, from, to int64, visit func(formats.Record) error, endFile func() error) (seen int64, err error) {
	var fetched []string
	for i := 0; i < len(p.files) && seen < to && from < to; i++ {
		options.Name, options.PassedOver = p.files[i], max(from-seen, 0)
		path := actor.Locate(ctx, options.Name)
		if p.fetch != nil {
			if len(fetched) == 0 {
				wanted := p.files[i:]
				if to < math.MaxInt64 { // the range may end in this file
					wanted = wanted[:1]
				}
				if fetched, err = p.fetch(wanted); err != nil {
					return seen, actor.Invalid(err)
				}
			}
			path, fetched = fetched[0], fetched[1:]
		}
		err := in.scan(ctx, path, options, func(record formats.Record) error {
			if seen++; seen > from {
				if err := visit(record); err != nil {
					return err
				}
			}
			if seen == to {
				return errEnough
			}
			return ctx.Err()
		})
		if err == nil || errors.Is(err, errEnough) {
			err = endFile()
		}
		if err != nil {
			return seen, err
		}
	}
	return seen, nil
}

func (in *intake) scan(ctx context.Context, path string, options formats.Options, visit func(formats.Record) error) error {
	file, err := os.Open(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return actor.Invalid(in.cannotOpen(options.Name, failure.Err))
	}
	options.ToParquet = func(arrow *os.File) (*os.File, error) {
		if err := in.files.ask(ctx, "to_parquet", map[string]any{"path": arrow.Name()}, nil); err != nil {
			return nil, fmt.Errorf("%s: %w", options.Name, err)
		}
		return in.files.scratch, nil
	}
	in.file, in.inPlace = source{options.Name, file}, false
	err = formats.Scan(file, options, visit)
	if !in.inPlace {
		_ = file.Close() // it was only read
	}
	return err
}

// add checks a record and shelves it.
func (in *intake) add(record formats.Record) error {
	clear(in.columns)
	if err := in.mapping.fill(in.columns, record.Object); err != nil {
		return record.Place.Errorf("%v", err)
	}
	if err := in.survey.add(record, in.columns); err != nil {
		return err
	}
	if !in.inPlace && record.Offset >= 0 && len(in.shelf.sources) < maxOpenFiles {
		in.shelf.sources, in.inPlace = append(in.shelf.sources, in.file), true
	}
	if in.inPlace {
		return in.shelf.note(record.Object, record.Offset)
	}
	in.kept = append(in.kept[:0], '{')
	for key, v := range in.columns {
		if in.survey.delivers(key) {
			in.kept = append(value.AppendKey(in.kept, key), v...)
		}
	}
	in.kept = append(in.kept, '}')
	return in.shelf.copy(in.kept)
}
