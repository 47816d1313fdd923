package formats

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"unicode/utf8"

	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// jsonScanner reads objects that follow one another or stand in an array, and holds one at a time.
type jsonScanner struct {
	in     *bufio.Reader
	at     Place
	offset int64
	// afterCR keeps CRLF from counting as two lines.
	afterCR bool
	// linewise is set once a record has stood on one line outside an array. A
	// line end then ends a record, so that a broken one does not swallow the rest.
	linewise bool
	object   []byte
}

// scanJSON gives offsets if in is the file's own bytes.
func scanJSON(in *bufio.Reader, inPlace bool, options Options, visit func(Record) error) error {
	s := &jsonScanner{in: in, at: Place{File: options.Name, Line: 1}}
	inArray, needsComma := false, false
	for records := 0; ; {
		c, err := s.skipSpace()
		switch {
		case errors.Is(err, io.EOF) && inArray:
			return s.at.Errorf("the file ends before its array does; it may be cut short")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return s.at.readError(err)
		case c == '[' && !inArray, c == ']' && inArray:
			inArray, needsComma = !inArray, false
			s.discard(1)
		case c == ',' && needsComma:
			needsComma = false
			s.discard(1)
		case c != '{':
			return s.notAnObject()
		default:
			record := Record{Place: s.at, Offset: -1}
			if inPlace {
				record.Offset = s.offset
			}
			if record.Object, err = s.readObject(); err != nil {
				return err
			}
			if records++; records == 1 && !inArray {
				if isByColumn(record.Object) {
					return record.Place.Errorf(`this is a table stored column by column; write it with to_json(orient="records", lines=True)`)
				}
				s.linewise = s.at == record.Place
			}
			if err := visit(record); err != nil {
				return err
			}
			needsComma = true
		}
	}
}

// isByColumn recognizes what pandas writes by default.
func isByColumn(object value.Value) (is bool) {
	for _, column := range object.Members() {
		if is = column.Member("0") != nil; !is {
			break
		}
	}
	return is
}

func (s *jsonScanner) discard(n int) {
	_, _ = s.in.Discard(n) // they are in the buffer
	s.offset += int64(n)
}

func (s *jsonScanner) countLine(c byte) {
	if c == '\r' || c == '\n' && !s.afterCR {
		s.at.Line++
	}
	s.afterCR = c == '\r'
}

// skipSpace returns the next byte that counts, and leaves it unread.
func (s *jsonScanner) skipSpace() (byte, error) {
	for {
		next, err := s.in.Peek(1)
		if err != nil {
			return 0, err
		}
		c := next[0]
		switch s.countLine(c); {
		case c == ' ' || c == '\t' || c == '\r' || c == '\n':
			s.discard(1)
		case c == byteOrderMark[0] && startsWith(s.in, byteOrderMark): // files that were joined have several
			s.discard(len(byteOrderMark))
		default:
			return c, nil
		}
	}
}

func (s *jsonScanner) notAnObject() error {
	start, _ := s.in.Peek(80) // the file may end sooner
	if end := bytes.IndexAny(start, "\r\n"); end >= 0 {
		start = start[:end]
	}
	fix := `write each as an object, such as {"prompt": "…"}`
	if start[0] == '/' || start[0] == '#' {
		fix = "remove it, since JSON has no comments"
	}
	return s.at.Errorf("%.40q is where a record should start; %s", start, fix)
}

var structural = [256]bool{'"': true, '\\': true, '{': true, '}': true, '[': true, ']': true, '\r': true, '\n': true}

// readObject finds an object's end by its brackets, and then checks it.
func (s *jsonScanner) readObject() (value.Value, error) {
	start, depth, inString, escaped := s.at, 0, false, -1
	s.object = s.object[:0]
	for ended := false; !ended; {
		if _, err := s.in.Peek(1); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, s.at.readError(err)
		}
		chunk, _ := s.in.Peek(s.in.Buffered())
		n := 0
		for ; n < len(chunk) && !ended; n++ {
			if !structural[chunk[n]] {
				continue
			}
			switch c, at := chunk[n], len(s.object)+n; {
			case c == '\r' || c == '\n':
				ended = inString || s.linewise
			case at == escaped:
			case c == '\\':
				escaped = at + 1
			case c == '"':
				inString = !inString
			case inString:
			case c == '{' || c == '[':
				if depth++; depth > value.MaxDepth {
					return nil, start.tooDeep()
				}
			default:
				depth--
				ended = depth == 0
			}
		}
		if len(s.object)+n > MaxRecordBytes {
			return nil, start.tooLarge("check that its brackets are closed, and give each row an object of its own")
		}
		s.object = append(s.object, chunk[:n]...)
		s.discard(n)
	}
	if !utf8.Valid(s.object) || !value.Valid(s.object) {
		return nil, explainJSON(start, s.object)
	}
	s.at.Line += lineEnds(s.object)
	return s.object, nil
}

func lineEnds(text []byte) int64 {
	return int64(bytes.Count(text, []byte("\n")) + bytes.Count(text, []byte("\r")) - bytes.Count(text, []byte("\r\n")))
}

// notUTF8 names the line of the first byte that is not UTF-8, in text that starts at p.
func (p Place) notUTF8(text []byte, fix string) error {
	at := 0
	for at < len(text)-1 {
		r, size := utf8.DecodeRune(text[at:])
		if r == utf8.RuneError && size == 1 {
			break
		}
		at += size
	}
	p.Line += lineEnds(text[:at])
	return p.Errorf("the byte 0x%02X is not UTF-8 text; %s", text[at], fix)
}

func explainJSON(start Place, text []byte) error {
	if !utf8.Valid(text) {
		return start.notUTF8(text, "save the file as UTF-8")
	}
	text = bytes.TrimRight(text, "\r\n")
	if !bytes.ContainsAny(text, "\x01\x02\x03") {
		text = value.Value(text).JSON() // so that a NaN is not blamed
	}
	err := json.Unmarshal(text, new(json.RawMessage))
	at := 0
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		at = max(int(syntax.Offset)-1, 0)
	}
	before, rest := bytes.TrimSpace(text[:at]), text[at:]
	start.Line += lineEnds(before)
	near := before[max(bytes.LastIndexAny(before, "\r\n")+1, len(before)-30):]
	return start.Errorf("broken JSON after %#q (%v); %s", bytes.ToValidUTF8(bytes.TrimSpace(near), nil), err, syntaxFix(before, rest))
}

func syntaxFix(before, rest []byte) string {
	startsWith := func(prefix string) bool { return bytes.HasPrefix(rest, []byte(prefix)) }
	switch {
	case bytes.HasSuffix(before, []byte(",")) && (startsWith("}") || startsWith("]")):
		return "remove the last comma"
	case startsWith("'") || startsWith("True") || startsWith("False") || startsWith("None"):
		return "this looks like Python; write records with json.dumps"
	case startsWith("“") || startsWith("”"):
		return `use straight quotes (")`
	case startsWith("/") || startsWith("#"):
		return "JSON has no comments"
	}
	return `check the record's quotes, commas and brackets, and write line breaks in text as \n`
}
