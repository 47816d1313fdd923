package formats

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// unpackable returns a stored column of a row group in a form that the library can unpack.
func (a *assembler) unpackable(file *parquet.File, group, column int) parquet.ColumnChunk {
	chunk, meta := file.RowGroups()[group].ColumnChunks()[column], &file.Metadata().RowGroups[group].Columns[column].MetaData
	if parquet.LookupCompressionCodec(meta.Codec).String() == "UNSUPPORTED" {
		a.fail(a.at.Errorf("it is compressed with the retired codec %s; write it again with snappy or zstd", meta.Codec))
	}
	if a.err != nil || meta.Codec == format.Uncompressed {
		return chunk
	}
	start := meta.DataPageOffset
	if meta.DictionaryPageOffset != 0 {
		start = meta.DictionaryPageOffset
	}
	pieces, err := mendPages(io.NewSectionReader(file, start, min(meta.TotalCompressedSize, file.Size()-start)))
	if err != nil {
		a.fail(a.at.readError(err))
	}
	if len(pieces) < 2 {
		return chunk
	}
	meta.TotalCompressedSize = 0
	for _, piece := range pieces {
		meta.TotalCompressedSize += piece.Size()
	}
	return &mendedChunk{ColumnChunk: chunk, pieces: pieces, start: start}
}

// mendPages returns a chunk in pieces, with a new header for each page whose values are left out, as parquet-mr
// does where all are null. The library would try to unpack those, unless the header says that they are not packed.
func mendPages(chunk *io.SectionReader) (pieces []*io.SectionReader, _ error) {
	in, kept := bufio.NewReader(nil), int64(0)
	for at := int64(0); at < chunk.Size(); {
		rest := io.NewSectionReader(chunk, at, chunk.Size()-at)
		in.Reset(rest)
		var header format.PageHeader
		if err := thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(in)).Decode(&header); err != nil {
			return nil, err
		}
		read, _ := rest.Seek(0, io.SeekCurrent) // it moves nothing
		body, size, second := at+read-int64(in.Buffered()), int64(header.CompressedPageSize), &header.DataPageHeaderV2.V
		// In a page of the second version, the levels come first and are not compressed.
		levels := int64(second.DefinitionLevelsByteLength) + int64(second.RepetitionLevelsByteLength)
		switch {
		case size < levels || levels < 0 || body+size > chunk.Size():
			return nil, errors.New("a page's size is impossible")
		case second.IsCompressed.Valid && !second.IsCompressed.V:
		case header.Type == format.DataPageV2 && size == levels:
			second.IsCompressed.Valid, second.IsCompressed.V = true, false
			encoded, err := thrift.Marshal(new(thrift.CompactProtocol), &header)
			if err != nil {
				return nil, err
			}
			pieces = append(pieces, io.NewSectionReader(chunk, kept, at-kept), io.NewSectionReader(bytes.NewReader(encoded), 0, int64(len(encoded))))
			kept = body
		case header.Type == format.DataPage: // a writer keeps to one version
			at = chunk.Size()
			continue
		}
		at = body + size
	}
	return append(pieces, io.NewSectionReader(chunk, kept, chunk.Size()-kept)), nil
}

// mendedChunk has its pages read from pieces, which follow each other from start on.
type mendedChunk struct {
	parquet.ColumnChunk
	pieces []*io.SectionReader
	start  int64
}

func (c *mendedChunk) Pages() parquet.Pages {
	return c.ColumnChunk.(*parquet.FileColumnChunk).PagesFrom(c)
}

func (c *mendedChunk) ReadAt(to []byte, at int64) (int, error) {
	var rest []io.Reader
	at -= c.start
	for _, piece := range c.pieces {
		if skipped := max(at, 0); skipped < piece.Size() {
			rest = append(rest, io.NewSectionReader(piece, skipped, piece.Size()-skipped))
		}
		if at -= piece.Size(); at+int64(len(to)) <= 0 {
			break
		}
	}
	return io.ReadFull(io.MultiReader(rest...), to)
}
