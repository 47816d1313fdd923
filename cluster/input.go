package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/callboard/callboard/actor/dispatch"
	"github.com/callboard/callboard/batching"
)

// Input is rows for a call: data in this process, or a [Future], whose rows go
// from worker to worker without passing through here. Only the columns that the method reads are sent.
type Input interface {
	// operations are those that must be done before resolve is called.
	operations() []*operation
	resolve() (*source, error)
}

// source is a view, with the frames of it that are in this process.
type source struct {
	view *batching.View
	// local holds the segments that name no node, by id.
	local   map[uint64]*batching.Batch
	lineage *lineage
}

// lineage leads from rows to those that they were made from.
type lineage struct {
	rows    batching.Rows
	parents []int
	up      *lineage
}

var lastLocalID atomic.Uint64

func (s *source) hold(batch *batching.Batch) batching.Segment {
	segment := batching.Segment{ID: lastLocalID.Add(1)}
	s.local[segment.ID] = batch
	return segment
}

// derived is an input that is worked out from others.
type derived struct {
	from   []Input
	derive func(sources []*source) (*source, error)
}

func (d derived) operations() (all []*operation) {
	for _, input := range d.from {
		all = append(all, input.operations()...)
	}
	return all
}

func (d derived) resolve() (_ *source, err error) {
	sources := make([]*source, len(d.from))
	for i, input := range d.from {
		if sources[i], err = input.resolve(); err != nil {
			return nil, err
		}
	}
	return d.derive(sources)
}

// Data makes an input of a batch. Its memory must not change until the calls that read it are done.
func Data(batch *batching.Batch) Input {
	return derived{derive: func([]*source) (_ *source, err error) {
		s := &source{local: map[uint64]*batching.Batch{}}
		layouts := make(map[string]batching.Layout)
		for _, name := range batch.Names() {
			layouts[name], _ = batch.Layout(name)
		}
		s.view, err = batching.NewView(s.hold(batch), batch.Rows(), layouts)
		return s, err
	}}
}

// Encoded is [Data] for a struct of columns. Generated clients use it.
func Encoded[T any](codec dispatch.Codec[T], value T) Input {
	batch, err := codec.Encode(value)
	if err != nil {
		return derived{derive: func([]*source) (*source, error) { return nil, err }}
	}
	return Data(batch)
}

// Repeat makes n rows of each. They share their group, and each has its own random stream.
func Repeat(input Input, n int) Input {
	return derived{from: []Input{input}, derive: func(sources []*source) (_ *source, err error) {
		s := *sources[0]
		var parents []int
		for row := range s.view.Len() {
			parents = append(parents, slices.Repeat([]int{row}, max(n, 0))...)
		}
		s.lineage = &lineage{rows: s.view.Rows(), parents: parents, up: s.lineage}
		s.view, err = s.view.Inherit(parents, s.view.Rows().Expand(parents))
		return &s, err
	}}
}

// Rename gives one of the input's columns another name.
func Rename(input Input, from, to string) Input {
	return derived{from: []Input{input}, derive: func(sources []*source) (_ *source, err error) {
		s := *sources[0]
		rest, err := s.view.Select(slices.DeleteFunc(s.view.Names(), func(name string) bool { return name == from })...)
		if err == nil {
			s.view, err = rest.Join(s.view, map[string]string{to: from})
		}
		return &s, err
	}}
}

// Join gives the first input's rows the others' columns too, matched by row id.
// A row that was made by [Repeat] or by a method that expands also matches its ancestors.
func Join(first Input, others ...Input) Input {
	return derived{from: append([]Input{first}, others...), derive: func(sources []*source) (*source, error) {
		joined := &source{view: sources[0].view, local: maps.Clone(sources[0].local), lineage: sources[0].lineage}
		for i, other := range sources[1:] {
			maps.Copy(joined.local, other.local)
			matched, err := match(other.view, joined.view.Rows(), joined.lineage)
			if err == nil {
				joined.view, err = joined.view.Join(matched, sameNames(matched))
			}
			if err != nil {
				return nil, fmt.Errorf("joining input %d: %w", i+2, err)
			}
		}
		return joined, nil
	}}
}

// match returns the view's columns for these rows, or else for their nearest ancestors that it has.
func match(view *batching.View, rows batching.Rows, from *lineage) (*batching.View, error) {
	matched, err := batching.Gather(rows, view)
	if err == nil {
		return matched, nil
	} else if from == nil {
		return nil, errors.New("it has neither the first input's rows nor their ancestors; put the input with the newest rows first")
	}
	if matched, err = match(view, from.rows, from.up); err != nil {
		return nil, err
	}
	return matched.Inherit(from.parents, rows)
}

func sameNames(view *batching.View) map[string]string {
	names := make(map[string]string)
	for _, name := range view.Names() {
		names[name] = name
	}
	return names
}
