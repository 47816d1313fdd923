package datareader

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// handMade is a Parquet file with one column of integers, for what other writers do and the library's does not.
type handMade struct {
	schema   []format.SchemaElement
	codec    format.CompressionCodec
	pages    []byte
	rows     int32
	values   int32
	metadata []format.KeyValue
}

func element(name string, repetition format.FieldRepetitionType, children int32) format.SchemaElement {
	e := format.SchemaElement{Name: name, RepetitionType: thrift.New(repetition)}
	if children == 0 {
		e.Type = thrift.New(format.Int32)
	} else {
		e.NumChildren = thrift.New(children)
	}
	return e
}

// runs encodes levels as runs of one.
func runs(levels []byte) (encoded []byte) {
	for _, level := range levels {
		encoded = append(encoded, 1<<1, level)
	}
	return encoded
}

// addPage adds a page of the second version. Without values it has no bytes for them, as parquet-mr writes it.
func (h *handMade) addPage(rows int32, repetitions, definitions []byte, values ...int32) {
	body := append(runs(repetitions), runs(definitions)...)
	size := len(body) + 4*len(values)
	if len(values) > 0 {
		body = append(body, must(parquet.LookupCompressionCodec(h.codec).Encode(nil, must(binary.Append(nil, binary.LittleEndian, values))))...)
	}
	header := format.PageHeader{
		Type: format.DataPageV2, UncompressedPageSize: int32(size), CompressedPageSize: int32(len(body)),
		DataPageHeaderV2: thrift.New(format.DataPageHeaderV2{
			NumValues: int32(len(definitions)), NumNulls: int32(len(definitions) - len(values)), NumRows: rows,
			DefinitionLevelsByteLength: int32(2 * len(definitions)), RepetitionLevelsByteLength: int32(2 * len(repetitions)),
		}),
	}
	h.pages = append(append(h.pages, must(thrift.Marshal(new(thrift.CompactProtocol), &header))...), body...)
	h.rows, h.values = h.rows+rows, h.values+int32(len(definitions))
}

func (h *handMade) read(t *testing.T) string {
	t.Helper()
	column := format.ColumnMetaData{
		Type: format.Int32, Encoding: []format.Encoding{format.Plain}, Codec: h.codec, NumValues: int64(h.values),
		TotalCompressedSize: int64(len(h.pages)), DataPageOffset: 4, KeyValueMetadata: h.metadata,
	}
	for _, e := range h.schema {
		column.PathInSchema = append(column.PathInSchema, e.Name)
	}
	footer := string(must(thrift.Marshal(new(thrift.CompactProtocol), &format.FileMetaData{
		Version: 2, Schema: append([]format.SchemaElement{element("root", format.Required, 1)}, h.schema...), NumRows: int64(h.rows),
		RowGroups: []format.RowGroup{{Columns: []format.ColumnChunk{{MetaData: column}}, NumRows: int64(h.rows)}},
	})))
	// The library writes a value even where it is empty.
	lacking := strings.Replace(footer, "valueless\x18\x00", "valueless", 1)
	if (lacking != footer) != (h.metadata != nil) {
		t.Fatal("the key has kept its value")
	}
	r, err := openAs(t, "d.parquet", "PAR1"+string(h.pages)+lacking+string(binary.LittleEndian.AppendUint32(nil, uint32(len(lacking))))+"PAR1", true)
	if err != nil {
		t.Fatal(err)
	}
	return read(t, r, []int64{0, 1, 2, 3, 4}[:h.rows]...)
}

func TestPagesOfNullsWithNothingToUnpack(t *testing.T) {
	for _, codec := range []format.CompressionCodec{format.Snappy, format.Gzip, format.Zstd, format.Brotli, format.Lz4Raw} {
		file := handMade{schema: []format.SchemaElement{element("x", format.Optional, 0)}, codec: codec}
		file.addPage(1, nil, []byte{0})
		file.addPage(2, nil, []byte{1, 1}, 7, 8)
		file.addPage(2, nil, []byte{0, 0})
		if got := file.read(t); got != "x json: null 7 8 null null" {
			t.Errorf("with %s: %s", codec, got)
		}
	}
}

func TestMetadataWithAKeyAndNoValue(t *testing.T) {
	file := handMade{schema: []format.SchemaElement{element("x", format.Optional, 0)}, metadata: []format.KeyValue{{Key: "valueless"}}}
	file.addPage(1, nil, []byte{1}, 7)
	if got := file.read(t); got != "x i64: 7" {
		t.Error(got)
	}
}

func TestAMapWithoutValuesIsAListOfItsKeys(t *testing.T) {
	file := handMade{schema: []format.SchemaElement{element("x", format.Required, 1), element("key_value", format.Repeated, 1), element("key", format.Required, 0)}}
	file.schema[0].ConvertedType = thrift.New(deprecated.Map)
	file.addPage(2, []byte{0, 1, 0}, []byte{1, 1, 0}, 7, 8)
	if got := file.read(t); got != "x ragged i64: [7,8] []" {
		t.Error(got)
	}
}
