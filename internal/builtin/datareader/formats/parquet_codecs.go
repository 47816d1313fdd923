package formats

import (
	"bufio"
	"errors"
	"io"
	"slices"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

// maxLZ4Ratio is as far as LZ4 can compress.
const maxLZ4Ratio = 255

// checkCodec makes sure that the library can unpack a stored column of a row group.
func (a *assembler) checkCodec(file *parquet.File, chunk *format.ColumnMetaData) {
	switch {
	case parquet.LookupCompressionCodec(chunk.Codec).String() == "UNSUPPORTED":
		a.fail(a.at.Errorf("it is compressed with the retired codec %s; write it again with snappy or zstd", chunk.Codec))
	case chunk.Codec == format.Lz4Raw:
		start := chunk.DataPageOffset
		if chunk.DictionaryPageOffset != 0 {
			start = chunk.DictionaryPageOffset
		}
		length := min(chunk.TotalCompressedSize, file.Size()-start)
		if err := checkLZ4Pages(bufio.NewReader(io.NewSectionReader(file, start, length)), length); err != nil {
			a.fail(a.at.readError(err))
		}
	}
}

// checkLZ4Pages exists because the library takes a damaged page for one that needs more room, until memory runs out.
func checkLZ4Pages(chunk *bufio.Reader, length int64) error {
	headers := thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(chunk))
	var packed, unpacked []byte
	for {
		if _, err := chunk.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		var header format.PageHeader
		if err := headers.Decode(&header); err != nil {
			return err
		}
		size, room := int(header.CompressedPageSize), int(header.UncompressedPageSize)
		if int64(size) > length || room > maxLZ4Ratio*size {
			return errors.New("a page's size is impossible")
		}
		packed, unpacked = slices.Grow(packed[:0], size)[:size], slices.Grow(unpacked[:0], room)[:room]
		if _, err := io.ReadFull(chunk, packed); err != nil {
			return err
		}
		// In a page of the second version, the levels come first and are not compressed.
		second := header.DataPageHeaderV2.V
		if second.IsCompressed.Valid && !second.IsCompressed.V {
			continue
		}
		if _, err := lz4.UncompressBlock(packed[second.DefinitionLevelsByteLength+second.RepetitionLevelsByteLength:], unpacked); err != nil {
			return err
		}
	}
}
