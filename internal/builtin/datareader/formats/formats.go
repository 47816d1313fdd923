// Package formats turns a data file into records, whatever its format. It knows nothing of column types.
package formats

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"

	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

const (
	// MaxRecordBytes bounds one record.
	MaxRecordBytes = 64 << 20
	// MaxColumns bounds a dataset's different top-level keys.
	MaxColumns = 10_000

	bufferBytes   = 256 << 10
	byteOrderMark = "\ufeff"

	arrowFile, arrowStream = "ARROW1", "\xff\xff\xff\xff"
)

// Options say how to read a file.
type Options struct {
	// Name is the file's name in messages, and Key the pipeline's key that names it.
	Name, Key string
	// Format and Separator are found out where they are empty.
	Format, Separator string
	// Wanted has the names and paths that will be looked up. Other columns may
	// be left out after the first record, unless AllColumns is set.
	Wanted     []string
	AllColumns bool
	// Kept is a column that is not left out either, though nothing depends on it.
	Kept string
	// PassedOver counts the records before the first one that matters.
	PassedOver int64
	// Digest takes in the file.
	Digest *Digest
	// ToParquet returns an Arrow file's records as Parquet, in a file that stays its own.
	ToParquet func(arrow *os.File) (*os.File, error)
}

// Record is one row of a file.
type Record struct {
	// Object is valid only during the visit.
	Object value.Value
	Place  Place
	// Offset is where the file has these very bytes, or -1.
	Offset int64
}

// CheckLimits is for a record that does not come from a scan.
func (r Record) CheckLimits() error {
	switch {
	case len(r.Object) > MaxRecordBytes:
		return r.Place.tooLarge("keep large values in files of their own")
	case bytes.Count(r.Object, []byte("["))+bytes.Count(r.Object, []byte("{")) > value.MaxDepth && r.Object.Depth() > value.MaxDepth:
		return r.Place.tooDeep()
	}
	return nil
}

// Place is a line of a file, a row of a Parquet file, or with neither the whole file.
type Place struct {
	File      string
	Line, Row int64
	// Mapped says that what is meant is the record as a map has left it.
	Mapped bool
}

func (p Place) String() string {
	switch {
	case p.Mapped:
		p.Mapped = false
		return p.String() + ", after the map"
	case p.Line > 0:
		return fmt.Sprintf("%s:%d", p.File, p.Line)
	case p.Row > 0:
		return fmt.Sprintf("%s, row %d", p.File, p.Row)
	}
	return p.File
}

// Mistake is an error in the data, which no retry will mend.
type Mistake struct{ message string }

func (m *Mistake) Error() string { return m.message }

// Errorf returns a [Mistake] at this place.
func (p Place) Errorf(format string, args ...any) error {
	return &Mistake{p.String() + ": " + fmt.Sprintf(format, args...)}
}

func (p Place) tooLarge(fix string) error {
	return p.Errorf("the record is over the limit of %d MiB; %s", MaxRecordBytes>>20, fix)
}

func (p Place) tooDeep() error {
	return p.Errorf("the record is nested more deeply than the limit of %d levels", value.MaxDepth)
}

// readError tells a failing disk from a damaged file.
func (p Place) readError(err error) error {
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("reading %s: %w", p.File, err)
	}
	return p.Errorf("the file is damaged or cut short (%v); copy or write it again", err)
}

// foreign has the first bytes of files that are mistaken for data, and what to do about each.
var foreign = [][2]string{
	{"PK\x03\x04", "a zip archive or a spreadsheet; unpack it, or save the sheet as CSV UTF-8"},
	{"\xd0\xcf\x11\xe0", "a spreadsheet; save the sheet as CSV UTF-8"},
	{"BZh9", "compressed with bzip2; unpack it, or use gzip or zstd"},
	{"\xfd7zXZ", "compressed with xz; unpack it, or use gzip or zstd"},
	{arrowFile, "a compressed Arrow file; unpack it"},
	{arrowStream, "a compressed Arrow stream; unpack it"},
	{"\x80\x04\x95", "a Python pickle; write it as Parquet or JSON Lines"},
	{"\x80\x05\x95", "a Python pickle; write it as Parquet or JSON Lines"},
	{"PARE", "encrypted Parquet; write it without encryption"},
	{"version https://git-lfs", "a Git LFS pointer in place of the data; run git lfs pull"},
	{"<!DOCTYPE", "a web page in place of the data; download the raw file"},
	{"<!doctype", "a web page in place of the data; download the raw file"},
	{"```", "wrapped in a Markdown code fence; remove the first line and the last"},
}

// Scan visits a file's records in order, and returns the first error of visit as it is.
func Scan(file *os.File, options Options, visit func(Record) error) error {
	whole := Place{File: options.Name}
	in := bufio.NewReaderSize(io.TeeReader(io.NewSectionReader(file, 0, math.MaxInt64), options.Digest.files), bufferBytes)
	if _, err := in.Peek(1); errors.Is(err, io.EOF) {
		return whole.Errorf("the file is empty; write it again")
	}
	if startsWith(in, arrowFile) || startsWith(in, arrowStream) {
		return scanArrow(file, in, options, visit)
	}
	if options.Format == "parquet" || options.Format == "" && startsWith(in, parquetMagic) {
		return scanParquet(file, options, visit)
	}
	unpacked, done, err := decompress(in)
	if err != nil {
		return whole.readError(err)
	}
	defer done()
	text := decodeUTF16(unpacked)
	start, err := text.Peek(bufferBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return whole.readError(err)
	}
	start = bytes.TrimLeft(start, byteOrderMark+" \t\r\n")
	if bytes.HasPrefix(start, []byte(parquetMagic)) {
		return whole.Errorf("this is Parquet; remove %s.format if it is set, and unpack the file if it is compressed", options.Key)
	}
	for _, kind := range foreign {
		if bytes.HasPrefix(start, []byte(kind[0])) && (options.Format == "" || kind[0] != "PARE") {
			return whole.Errorf("this is %s", kind[1])
		}
	}
	if bytes.IndexByte(start[:min(len(start), 2)], 0) >= 0 {
		return whole.Errorf("this is not text, or is UTF-16 without a byte order mark; save it as UTF-8")
	}
	if isJSON(start, options) {
		return scanJSON(text, text == in, options, visit)
	}
	return scanTable(text, start, options, visit)
}

// scanArrow sums up the file itself, since its Parquet differs with the library that writes that.
func scanArrow(file *os.File, summed io.Reader, options Options, visit func(Record) error) error {
	if _, err := io.Copy(io.Discard, summed); err != nil {
		return Place{File: options.Name}.readError(err)
	}
	converted, err := options.ToParquet(file)
	if err != nil {
		return err
	}
	options.Digest = NewDigest()
	return scanParquet(converted, options, visit)
}

func startsWith(in *bufio.Reader, prefix string) bool {
	start, _ := in.Peek(len(prefix)) // a failure shows again when the file is read
	return string(start) == prefix
}

func decompress(in *bufio.Reader) (unpacked *bufio.Reader, done func(), err error) {
	switch {
	case startsWith(in, "\x1f\x8b"):
		reader, err := gzip.NewReader(in)
		return bufio.NewReaderSize(reader, bufferBytes), func() {}, err
	case startsWith(in, "\x28\xb5\x2f\xfd"):
		reader, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1))
		return bufio.NewReaderSize(reader, bufferBytes), reader.Close, err
	}
	return in, func() {}, nil
}

// decodeUTF16 leaves any other file as it is, so that it can be read in place.
func decodeUTF16(in *bufio.Reader) *bufio.Reader {
	if !startsWith(in, "\xff\xfe") && !startsWith(in, "\xfe\xff") {
		return in
	}
	return bufio.NewReaderSize(unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM).NewDecoder().Reader(in), bufferBytes)
}

// extension returns a name's extension in lower case, without that of compression.
func extension(name string) string {
	return filepath.Ext(strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(name), ".gz"), ".zst"))
}

// isJSON goes by the content, and by the name where that is unclear.
func isJSON(start []byte, options Options) bool {
	if options.Format != "" {
		return options.Format == "json" || options.Format == "jsonl"
	}
	inList, isList := bytes.CutPrefix(start, []byte("["))
	if first := bytes.TrimSpace(inList); bytes.HasPrefix(first, []byte("{")) || isList && bytes.HasPrefix(first, []byte("]")) {
		return true
	}
	switch extension(options.Name) {
	case ".csv", ".tsv":
		return false
	case ".json", ".jsonl", ".ndjson":
		return isList || !looksLikeTable(start, options)
	}
	return isList
}
