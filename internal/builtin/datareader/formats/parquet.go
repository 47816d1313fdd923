package formats

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

const parquetMagic = "PAR1"

// field is a node of a Parquet schema.
type field struct {
	*format.SchemaElement
	children []*field
	// leaves are the stored columns at or below it.
	leaves []*leaf
	// A value whose definition level is lower says that the field is null or empty.
	definition int
	// A value with this repetition level starts the next item of a repeated field.
	repetition int
}

func (f *field) is(repetition format.FieldRepetitionType) bool {
	return f.RepetitionType.Valid && f.RepetitionType.V == repetition
}

func (f *field) wasAnnotated(as deprecated.ConvertedType) bool {
	return f.ConvertedType.Valid && f.ConvertedType.V == as
}

// leaf reads one stored column of a row group, a page at a time.
type leaf struct {
	index          int
	encode         encoder
	reader         parquet.ColumnChunkValueReader
	buffer, unread []parquet.Value
	// left counts the row group's values that have not been taken.
	left int64
}

// refill passes over a page without values, which pyarrow writes when the one
// before it ends a dictionary, and on which the library panics. If a page that
// had values is lost this way, the row group's count shows it.
func (l *leaf) refill() (err error) {
	var n int
	defer func() {
		if recover() != nil {
			n, err = l.reader.ReadValues(l.buffer)
		}
		l.unread = l.buffer[:n]
	}()
	n, err = l.reader.ReadValues(l.buffer)
	return err
}

func (l *leaf) close() {
	if l.reader != nil {
		_ = l.reader.Close() // it only returns buffers
	}
	l.reader, l.unread = nil, nil
}

// assembler puts nested rows together from columns. The library does so only
// into Go values, and for all columns at once.
type assembler struct {
	at     Place
	leaves []*leaf
	object []byte
	// err is the first failure. After it, every column seems to have ended.
	err error
}

func scanParquet(file *os.File, options Options, visit func(Record) error) error {
	a := &assembler{at: Place{File: options.Name}}
	defer a.closeLeaves()
	var stored *parquet.File
	var columns []*field
	if a.guard(func() { stored, columns = a.open(file) }); a.err != nil {
		return a.err
	}
	if err := options.Digest.addFooter(file, stored.Size()); err != nil {
		return a.at.readError(err)
	}
	defer func() { // a visit may end the scan
		for _, column := range columns {
			fmt.Fprintf(options.Digest.columns, "%q", column.Name)
		}
	}()
	for index, group := range stored.RowGroups() {
		for row := range group.NumRows() {
			a.at.Row++
			if a.guard(func() {
				if row == 0 {
					a.startGroup(stored, index, columns)
				}
				a.assemble(columns)
			}); a.err != nil {
				return a.err
			}
			options.Digest.values.Write(a.object)
			if err := visit(Record{Object: a.object, Place: a.at, Offset: -1}); err != nil {
				return err
			}
			if a.at.Row == options.PassedOver+1 && !options.AllColumns {
				columns = slices.DeleteFunc(columns, func(column *field) bool {
					return (column.Name != options.Kept || options.Kept == "") && !slices.ContainsFunc(options.Wanted, func(path string) bool { return strings.HasPrefix(path, column.Name) })
				})
			}
		}
		for _, column := range columns {
			if slices.ContainsFunc(column.leaves, func(l *leaf) bool { return l.left != 0 }) {
				return a.at.readError(fmt.Errorf("the column %q does not end with its row group", column.Name))
			}
		}
	}
	return nil
}

// guard turns the library's panics on a damaged file into errors.
func (a *assembler) guard(do func()) {
	defer func() {
		if cause := recover(); cause != nil {
			a.fail(a.at.readError(fmt.Errorf("%v", cause)))
		}
	}()
	do()
}

func (a *assembler) fail(err error) {
	if a.err == nil {
		a.err = err
	}
}

func (a *assembler) open(file *os.File) (*parquet.File, []*field) {
	info, err := file.Stat()
	var stored *parquet.File
	if err == nil {
		stored, err = parquet.OpenFile(file, info.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	}
	if err != nil {
		a.fail(a.at.readError(err))
		return nil, nil
	}
	schema := stored.Metadata().Schema
	root := &field{SchemaElement: &schema[0]}
	if a.readChildren(root, schema[1:], 0); len(root.children) > MaxColumns {
		a.fail(a.at.tooWide())
	}
	return stored, root.children
}

// readChildren builds the tree from the schema, which lists it depth first, and returns the rest.
func (a *assembler) readChildren(parent *field, schema []format.SchemaElement, depth int) []format.SchemaElement {
	if depth > 2*value.MaxDepth { // a list takes two levels
		a.fail(a.at.tooDeep())
		return nil
	}
	for range parent.NumChildren.V {
		f := &field{SchemaElement: &schema[0], definition: parent.definition, repetition: parent.repetition}
		if f.is(format.Optional) || f.is(format.Repeated) {
			f.definition++
		}
		if f.is(format.Repeated) {
			f.repetition++
		}
		if schema = a.readChildren(f, schema[1:], depth+1); a.err != nil {
			return nil
		}
		if len(f.children) == 0 {
			f.leaves = []*leaf{{index: len(a.leaves), encode: encoderFor(f)}}
			a.leaves = append(a.leaves, f.leaves[0])
		}
		parent.children, parent.leaves = append(parent.children, f), append(parent.leaves, f.leaves...)
	}
	return schema
}

func (a *assembler) closeLeaves() {
	for _, l := range a.leaves {
		l.close()
	}
}

func (a *assembler) startGroup(stored *parquet.File, index int, columns []*field) {
	a.closeLeaves()
	for _, column := range columns {
		for _, l := range column.leaves {
			chunk := a.unpackable(stored, index, l.index)
			if l.reader, l.left = parquet.NewColumnChunkValueReader(chunk), chunk.NumValues(); l.buffer == nil {
				l.buffer = make([]parquet.Value, 128)
			}
		}
	}
}

// peek returns a column's next value, unless the row group has ended.
func (a *assembler) peek(l *leaf) (next parquet.Value, ok bool) {
	if len(l.unread) == 0 && l.left > 0 && a.err == nil {
		if err := l.refill(); err != nil && !errors.Is(err, io.EOF) {
			a.fail(a.at.readError(err))
		}
	}
	if len(l.unread) == 0 || a.err != nil {
		return next, false
	}
	return l.unread[0], true
}

func (a *assembler) take(l *leaf) (next parquet.Value, ok bool) {
	if next, ok = a.peek(l); ok {
		l.unread, l.left = l.unread[1:], l.left-1
	} else {
		a.fail(a.at.readError(io.ErrUnexpectedEOF))
	}
	return next, ok
}

func (a *assembler) assemble(columns []*field) {
	a.object = a.object[:0]
	a.appendStruct(columns)
}

func (a *assembler) appendStruct(fields []*field) {
	a.object = append(a.object, '{')
	for _, f := range fields {
		a.object = value.AppendKey(a.object, strings.ToValidUTF8(f.Name, "\ufffd"))
		a.appendField(f)
	}
	a.object = append(a.object, '}')
}

// skipAbsent passes over a field that is null or empty, for which each leaf holds one value.
func (a *assembler) skipAbsent(f *field) bool {
	if next, ok := a.peek(f.leaves[0]); ok && next.DefinitionLevel() >= f.definition {
		return false
	}
	for _, l := range f.leaves {
		a.take(l)
	}
	return true
}

func (a *assembler) appendField(f *field) {
	switch {
	case f.is(format.Repeated):
		a.appendRepeated(f, "[]", a.appendPresent)
	case a.skipAbsent(f):
		a.object = append(a.object, "null"...)
	default:
		a.appendPresent(f)
	}
}

func (a *assembler) appendRepeated(f *field, brackets string, appendItem func(*field)) {
	a.object = append(a.object, brackets[0])
	for more := !a.skipAbsent(f); more; {
		appendItem(f)
		next, ok := a.peek(f.leaves[0])
		if more = ok && next.RepetitionLevel() == f.repetition; more {
			a.object = append(a.object, ',')
		}
	}
	a.object = append(a.object, brackets[1])
}

func (a *assembler) appendPresent(f *field) {
	_, isList := f.LogicalType.Value.(*format.ListType)
	_, isMap := f.LogicalType.Value.(*format.MapType)
	isMap = isMap || f.wasAnnotated(deprecated.Map) || f.wasAnnotated(deprecated.MapKeyValue)
	wraps := len(f.children) == 1 && f.children[0].is(format.Repeated)
	switch {
	case len(f.children) == 0:
		a.appendLeaf(f)
	case wraps && isMap && len(f.children[0].children) == 2:
		a.appendRepeated(f.children[0], "{}", a.appendPair)
	case wraps && (isList || isMap || f.wasAnnotated(deprecated.List)): // a map without values is a list of its keys
		// Old writers repeat the item itself, and newer ones a group that holds it.
		if inner := f.children[0]; len(inner.children) == 1 && inner.Name != "array" && inner.Name != f.Name+"_tuple" {
			a.appendRepeated(inner, "[]", func(*field) { a.appendField(inner.children[0]) })
		} else {
			a.appendField(inner)
		}
	default:
		a.appendStruct(f.children)
	}
	if len(a.object) > MaxRecordBytes {
		a.fail(a.at.tooLarge("keep large values in files of their own"))
	}
}

func (a *assembler) appendPair(pair *field) {
	start := len(a.object)
	if a.appendField(pair.children[0]); a.err != nil {
		return
	}
	if key := value.Value(a.object[start:]); key.Kind() != value.Text {
		a.object = value.AppendText(a.object[:start], value.Value(key.JSON()).Text())
	}
	a.object = append(a.object, ':')
	a.appendField(pair.children[1])
}

func (a *assembler) appendLeaf(f *field) {
	next, ok := a.take(f.leaves[0])
	if !ok {
		return
	}
	if next.IsNull() {
		a.object = append(a.object, "null"...)
	} else if encoded := f.leaves[0].encode(a.object, next); encoded != nil {
		a.object = encoded
	} else {
		a.fail(a.at.Errorf("the text of %q is not UTF-8; write the file again", f.Name))
	}
}
