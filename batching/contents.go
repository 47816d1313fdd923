package batching

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
)

// contents is what a checked header says of its frame's body. It is immutable.
type contents struct {
	header      string
	bodyBytes   int
	ids, groups extent
	names       []string
	columns     []storedColumn
}

type storedColumn struct {
	origin        string
	typ           Type
	rows          int
	data, offsets extent
}

// extent is some bytes of a frame's body.
type extent struct{ start, end int }

func (e extent) of(body []byte) []byte { return body[e.start:e.end:e.end] }

// Dense frames have the same header from replica to replica and from step to step.
// Reading it each time would take a tenth of an actor's time for a small call.
var recent struct {
	contents [8]atomic.Pointer[contents]
	added    atomic.Uint32
}

const maxRecentHeaderBytes = 4 << 10

// recall is readContents, unless that has just been done.
func recall(header []byte) (*contents, error) {
	for i := range recent.contents {
		if known := recent.contents[i].Load(); known != nil && known.header == string(header) {
			return known, nil
		}
	}
	read, err := readContents(string(header))
	if err == nil && len(header) <= maxRecentHeaderBytes {
		recent.contents[recent.added.Add(1)%uint32(len(recent.contents))].Store(read)
	}
	return read, err
}

// headerReader hands out a header's tensors by name.
type headerReader struct {
	header
	// taken counts the tensors that have been used, so that leftovers can be reported.
	taken int
}

func readContents(text string) (*contents, error) {
	h, err := parseHeader(text)
	if err != nil {
		return nil, err
	}
	r, out := headerReader{header: h}, &contents{header: text}
	if version := r.metadata[versionKey]; version != frameVersion {
		return nil, fmt.Errorf("its version is %q, and this release reads %q", version, frameVersion)
	}
	if out.bodyBytes, err = r.checkTiling(); err != nil {
		return nil, err
	}

	slices.SortFunc(r.tensors, func(a, b tensor) int { return cmp.Compare(a.name, b.name) })
	for i := 1; i < len(r.tensors); i++ {
		if name := r.tensors[i].name; name == r.tensors[i-1].name {
			return nil, fmt.Errorf("its header names %q twice", name)
		}
	}

	if out.ids, err = r.takeVector(rowIDsKey, U64); err != nil {
		return nil, err
	}
	if out.groups, err = r.takeVector(groupIDsKey, U64); err != nil {
		return nil, err
	}
	for _, t := range r.tensors {
		if isReserved(t.name) {
			continue
		}
		column, err := r.takeColumn(t)
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", t.name, err)
		}
		out.names, out.columns = append(out.names, t.name), append(out.columns, column)
	}
	if r.taken < len(r.tensors) {
		return nil, fmt.Errorf("%d of its tensors of offsets belong to no column", len(r.tensors)-r.taken)
	}
	return out, nil
}

// checkTiling makes sure that the tensors follow each other with no gap or overlap, and returns where they end.
func (r *headerReader) checkTiling() (end int, _ error) {
	for _, t := range r.tensors {
		size, err := checkedSize(t.dtype.Size(), t.shape)
		if err != nil || t.dtype.Size() == 0 || len(t.shape) == 0 || len(t.offsets) != 2 || t.offsets[1]-t.offsets[0] != size {
			return 0, fmt.Errorf("tensor %q of type %q and shape %v does not fit the offsets %v", t.name, t.dtype, t.shape, t.offsets)
		}
	}
	slices.SortFunc(r.tensors, func(a, b tensor) int { return slices.Compare(a.offsets, b.offsets) })
	for _, t := range r.tensors {
		if t.offsets[0] != end {
			return 0, fmt.Errorf("its tensors leave a gap, overlap or start late at byte %d", end)
		}
		end = t.offsets[1]
	}
	return end, nil
}

func (r *headerReader) takeVector(name string, dtype DType) (extent, error) {
	at, found := slices.BinarySearchFunc(r.tensors, name, func(t tensor, name string) int { return cmp.Compare(t.name, name) })
	if !found || r.tensors[at].dtype != dtype || len(r.tensors[at].shape) != 1 {
		return extent{}, fmt.Errorf("it lacks the %s vector %q", dtype, name)
	}
	return r.take(r.tensors[at]), nil
}

func (r *headerReader) take(t tensor) extent {
	r.taken++
	return extent{t.offsets[0], t.offsets[1]}
}

func (r *headerReader) takeColumn(t tensor) (c storedColumn, err error) {
	c = storedColumn{origin: r.metadata[originPrefix+t.name], rows: t.shape[0], data: r.take(t)}
	c.typ = Type{Kind: cmp.Or(Kind(r.metadata[kindPrefix+t.name]), Dense), DType: t.dtype}
	if len(t.shape) > 1 {
		c.typ.Shape = t.shape[1:]
	}
	if c.typ.Kind == Dense {
		return c, nil
	}
	if !c.typ.Kind.isNumeric() && c.typ.DType == U8 {
		c.typ.DType = ""
	}
	c.offsets, err = r.takeVector(offsetsPrefix+t.name, I64)
	c.rows = (c.offsets.end-c.offsets.start)/I64.Size() - 1
	return c, err
}
