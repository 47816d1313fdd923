package formats

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// rowReader has encoding/csv split a table into cells. It hands that one checked line at a time,
// and so has the text of each row, to bound its size and to mend quotes that were typed as text.
type rowReader struct {
	in     *bufio.Reader
	parser *csv.Reader
	// padded is set if a space follows each separator. It matches sound cells that have theirs.
	padded *regexp.Regexp
	// at is the last line read, and start the first of the last row.
	at, start Place
	// The parser has had the first given bytes of row.
	row   []byte
	given int
}

const quotingFix = `put the whole cell in quotes, and double each quote inside it ("")`

func (r *rowReader) begin(separator string, padded bool) {
	if r.parser = csv.NewReader(r); padded {
		r.padded = regexp.MustCompile(fmt.Sprintf(`^(?:(?: %s|[^"%[2]s]*)%[2]s)*`, quotedCell, regexp.QuoteMeta(separator)))
	}
	r.parser.Comma, _ = utf8.DecodeRuneInString(separator)
	r.parser.FieldsPerRecord, r.parser.ReuseRecord = -1, true
}

func (r *rowReader) separator() string { return string(r.parser.Comma) }

// Read is for the parser.
func (r *rowReader) Read(into []byte) (int, error) {
	if r.given == len(r.row) {
		if err := r.readLine(); err != nil {
			return 0, err
		}
	}
	n := copy(into, r.row[r.given:])
	r.given += n
	return n, nil
}

// readLine adds a line to the row, with LF in place of CRLF or CR.
func (r *rowReader) readLine() error {
	from := len(r.row)
	r.at.Line++
	for ended := false; !ended; {
		if _, err := r.in.Peek(1); errors.Is(err, io.EOF) && len(r.row) > from {
			break
		} else if errors.Is(err, io.EOF) {
			return err
		} else if err != nil {
			return r.at.readError(err)
		}
		chunk, _ := r.in.Peek(r.in.Buffered())
		end := bytes.IndexAny(chunk, "\r\n")
		if ended = end >= 0; ended {
			chunk = chunk[:end]
		}
		if r.row = append(r.row, chunk...); len(r.row) >= MaxRecordBytes {
			return r.start.tooLarge("check that its quotes are closed")
		}
		_, _ = r.in.Discard(len(chunk)) // they are in the buffer
	}
	if end, _ := r.in.ReadByte(); end == '\r' && startsWith(r.in, "\n") {
		_, _ = r.in.Discard(1)
	}
	if bytes.IndexByte(r.row[from:], 0) >= 0 {
		return r.at.Errorf("the line holds a zero byte; remove it, or check that this is a text file")
	}
	if !utf8.Valid(r.row[from:]) {
		return r.at.notUTF8(r.row[from:], `save the file as UTF-8, which Excel calls "CSV UTF-8"`)
	}
	r.row = append(r.row, '\n')
	return nil
}

// readRow returns the next row that is not blank, or io.EOF. It is valid until the next call.
func (r *rowReader) readRow() (cells []string, err error) {
	for !slices.ContainsFunc(cells, func(cell string) bool { return !isBlank(cell) }) {
		r.row, r.given = r.row[:0], 0
		r.start = Place{File: r.at.File, Line: r.at.Line + 1}
		if err := r.readLine(); err != nil {
			return nil, err
		}
		if r.row = bytes.TrimPrefix(r.row, []byte(byteOrderMark)); len(r.row) == 1 { // files that were joined have several
			continue
		}
		// A sheet may be saved with all its 16,384 columns, most of them empty.
		if len(r.row) > 2*MaxColumns && countOutsideQuotes(string(r.row), r.separator()) >= 2*MaxColumns {
			return nil, r.start.tooWide()
		}
		if cells, err = r.parse(); err != nil {
			return nil, err
		}
	}
	if r.padded != nil {
		r.unpad(cells)
	}
	return cells, nil
}

func countOutsideQuotes(text, separator string) (n int) {
	outside := true
	for part := range strings.SplitSeq(text, `"`) {
		if outside {
			n += strings.Count(part, separator)
		}
		outside = !outside
	}
	return n
}

// unpad takes a space off the cells after the first, unless it stands inside their quotes.
func (r *rowReader) unpad(cells []string) {
	lines := bytes.Split(r.row, []byte("\n"))
	first, _ := r.parser.FieldPos(0)
	for i := 1; i < len(cells); i++ {
		if line, column := r.parser.FieldPos(i); bytes.HasPrefix(lines[line-first][column-1:], []byte(" ")) {
			cells[i] = cells[i][1:]
		}
	}
}

func (r *rowReader) parse() ([]string, error) {
	for parsed := 0; ; r.given = 0 {
		cells, err := r.parser.Read()
		fault, ok := errors.AsType[*csv.ParseError](err)
		if !ok {
			return cells, err
		}
		opened := r.start
		opened.Line += int64(strings.Count(strings.Join(cells, ""), "\n"))
		if parsed += len(r.row); parsed > 2*MaxRecordBytes { // each mend costs another pass
			return nil, opened.Errorf("too many cells have a stray quote; %s", quotingFix)
		}
		if err := r.mend(fault, opened); err != nil {
			return nil, err
		}
	}
}

const quotedCell = `"(?:[^"]|"")*"`

var openCell, paddedCell = regexp.MustCompile(`(?:^|\t)("(?:[^"]|"")*)$`), regexp.MustCompile(` (` + quotedCell + `)`)

// mend rewrites a cell whose quotes break CSV's rules, where it is clear what was meant. The parser's
// LazyQuotes would take such cells too, but also lets an unclosed quote swallow the rows that follow.
func (r *rowReader) mend(fault *csv.ParseError, opened Place) error {
	row, separator := string(r.row[:len(r.row)-1]), r.separator()
	quote := strings.LastIndexByte(row, '\n') + fault.Column
	if quote >= len(row) {
		return opened.Errorf("a quote opens here and is never closed; %s", quotingFix)
	}
	after, _, _ := strings.Cut(row[quote+1:], separator)
	start := 0
	switch before := strings.LastIndex(row[:quote], separator); {
	case errors.Is(fault.Err, csv.ErrBareQuote):
		if before >= 0 {
			start = before + len(separator)
		}
		if r.padded != nil && start > 0 && row[start] == ' ' {
			// One mend serves all of these, or a wide row would be parsed once for each cell.
			if sound := r.padded.FindString(row[start:]); sound != "" {
				r.row = slices.Replace(r.row, start, start+len(sound), paddedCell.ReplaceAll([]byte(sound), []byte("$1"))...)
				return nil
			}
			if r.row = slices.Delete(r.row, start, start+1); start+1 == quote {
				return nil
			}
			row = row[:start] + row[start+1:]
		}
	case isBlank(after):
		r.row = slices.Delete(r.row, quote+1, quote+1+len(after))
		return nil
	case separator == "\t" && opened == r.at: // much TSV is written with no quoting at all
		start = openCell.FindStringSubmatchIndex(row[:quote])[2]
	default:
		return opened.Errorf("a cell starts with a quote, but %.20q follows the closing one on line %d; %s", after, r.at.Line, quotingFix)
	}
	cell, _, _ := strings.Cut(row[start:], separator)
	r.row = slices.Replace(r.row, start, start+len(cell), []byte(`"`+strings.ReplaceAll(cell, `"`, `""`)+`"`)...)
	return nil
}

func isBlank(cell string) bool { return strings.TrimSpace(cell) == "" }

func (p Place) tooWide() error {
	return p.Errorf("the table is over the limit of %d columns", MaxColumns)
}
