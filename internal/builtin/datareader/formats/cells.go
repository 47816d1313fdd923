package formats

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"unicode/utf8"
)

// rowReader splits delimited text into cells. encoding/csv cannot do it: it has
// no size limit, misses CR line ends, and either refuses a quote inside an
// unquoted cell or lets an unclosed one swallow the following rows.
type rowReader struct {
	in        *bufio.Reader
	separator []byte
	// padded says that a space follows each separator.
	padded bool
	// at is the last line read, and start the first of the last row.
	at, start Place

	line, content []byte
	ends          []int
	cells         [][]byte
	rowBytes      int
}

const quotingFix = `put the whole cell in quotes, and double each quote inside it ("")`

// readLine returns the next line without its end, which is LF, CRLF or CR.
func (r *rowReader) readLine() ([]byte, error) {
	r.line = r.line[:0]
	r.at.Line++
	for {
		if _, err := r.in.Peek(1); errors.Is(err, io.EOF) && len(r.line) > 0 {
			break
		} else if errors.Is(err, io.EOF) {
			return nil, err
		} else if err != nil {
			return nil, r.at.readError(err)
		}
		chunk, _ := r.in.Peek(r.in.Buffered())
		n := 0
		for n < len(chunk) && chunk[n] != '\n' && chunk[n] != '\r' {
			n++
		}
		if r.rowBytes += min(n+1, len(chunk)); r.rowBytes > MaxRecordBytes {
			return nil, r.start.tooLarge("check that its quotes are closed")
		}
		r.line = append(r.line, chunk[:n]...)
		_, _ = r.in.Discard(n) // they are in the buffer
		if n < len(chunk) {
			if end, _ := r.in.ReadByte(); end == '\r' && startsWith(r.in, "\n") {
				_, _ = r.in.Discard(1)
			}
			break
		}
	}
	if bytes.IndexByte(r.line, 0) >= 0 {
		return nil, r.at.Errorf("the line holds a zero byte; remove it, or check that this is a text file")
	}
	if !utf8.Valid(r.line) {
		return nil, r.at.notUTF8(r.line, `save the file as UTF-8, which Excel calls "CSV UTF-8"`)
	}
	return r.line, nil
}

// readRow returns the next row that is not blank, or io.EOF. It is valid until the next call.
func (r *rowReader) readRow() ([][]byte, error) {
	for {
		r.start, r.rowBytes, r.content, r.ends = r.at, 0, r.content[:0], r.ends[:0]
		r.start.Line++
		rest, err := r.readLine()
		if err != nil {
			return nil, err
		}
		rest = bytes.TrimPrefix(rest, []byte(byteOrderMark)) // files that were joined have several
		for more := true; more; {
			if len(r.ends) == 2*MaxColumns { // a sheet may be saved with all its 16,384 columns, most of them empty
				return nil, r.start.tooWide()
			}
			if rest, more, err = r.readCell(rest); err != nil {
				return nil, err
			}
			if r.ends = append(r.ends, len(r.content)); r.padded {
				rest = bytes.TrimPrefix(rest, []byte(" "))
			}
		}
		if !isBlank(r.content) {
			break
		}
	}
	r.cells = r.cells[:0]
	from := 0
	for _, end := range r.ends {
		r.cells, from = append(r.cells, r.content[from:end]), end
	}
	return r.cells, nil
}

func isBlank(cell []byte) bool { return len(bytes.TrimSpace(cell)) == 0 }

func (p Place) tooWide() error {
	return p.Errorf("the table is over the limit of %d columns", MaxColumns)
}

// readCell appends the cell that text starts with to the content, and says whether another follows.
func (r *rowReader) readCell(text []byte) (rest []byte, more bool, err error) {
	if quoted, ok := bytes.CutPrefix(text, []byte(`"`)); ok {
		opened, length := r.at, len(r.content)
		if rest, err = r.readQuoted(quoted); err != nil {
			return nil, false, err
		}
		after, rest, more := bytes.Cut(rest, r.separator)
		if isBlank(after) {
			return rest, more, nil
		}
		// Much TSV is written with no quoting at all.
		if string(r.separator) != "\t" || r.at != opened {
			return nil, false, opened.Errorf("a cell starts with a quote, but %.20q follows the closing one on line %d; %s", after, r.at.Line, quotingFix)
		}
		r.content = r.content[:length]
	}
	cell, rest, more := bytes.Cut(text, r.separator)
	r.content = append(r.content, cell...)
	return rest, more, nil
}

func (r *rowReader) readQuoted(text []byte) (rest []byte, err error) {
	for opened := r.at; ; {
		part, rest, closed := bytes.Cut(text, []byte(`"`))
		r.content = append(r.content, part...)
		switch {
		case !closed:
			r.content = append(r.content, '\n')
			if text, err = r.readLine(); errors.Is(err, io.EOF) {
				return nil, opened.Errorf("a quote opens here and is never closed; %s", quotingFix)
			} else if err != nil {
				return nil, err
			}
		case bytes.HasPrefix(rest, []byte(`"`)):
			r.content, text = append(r.content, '"'), rest[1:]
		default:
			return rest, nil
		}
	}
}
