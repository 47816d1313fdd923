package datareader

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"unicode/utf8"
)

const maxLineBytes = 64 << 20

var byteOrderMark = []byte("\ufeff")

// jsonLines is a file with one JSON object on each line.
type jsonLines struct {
	file  *os.File
	lines []extent
}

type extent struct {
	offset int64
	length int
}

func (j *jsonLines) scan(ctx context.Context, visit func(line int, r record) error) error {
	var start, next int64
	scanner := bufio.NewScanner(j.file)
	scanner.Buffer(make([]byte, 1<<16), maxLineBytes+len("\r\n"))
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		advance, token, err := bufio.ScanLines(data, atEOF)
		start, next = next, next+int64(advance)
		return advance, token, err
	})
	line := 1
	for ; scanner.Scan() && ctx.Err() == nil; line++ {
		text := scanner.Bytes()
		if len(bytes.TrimSpace(bytes.TrimPrefix(text, byteOrderMark))) == 0 {
			continue
		}
		r, err := parseLine(text)
		if err != nil {
			return lineErrorf(line, "%v", err)
		}
		j.lines = append(j.lines, extent{start, len(text)})
		if err := visit(line, r); err != nil {
			return err
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return lineErrorf(line, "the line is over the limit of %d MiB; put each record on a line of its own", maxLineBytes>>20)
	}
	return errors.Join(scanner.Err(), ctx.Err())
}

func (j *jsonLines) read(index int) (record, error) {
	text := make([]byte, j.lines[index].length)
	if _, err := j.file.ReadAt(text, j.lines[index].offset); err != nil {
		return nil, err
	}
	return parseLine(text)
}

func parseLine(text []byte) (record, error) {
	// Files that were joined end to end have a mark on later lines too.
	text = bytes.TrimPrefix(text, byteOrderMark)
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("the line is not UTF-8 text; save the file as JSON Lines in UTF-8, uncompressed")
	}
	switch trimmed := bytes.TrimSpace(text); {
	case bytes.HasPrefix(trimmed, []byte("[")):
		return nil, errors.New("the line starts a JSON array; put one object on each line, as jq -c '.[]' does")
	case !bytes.HasPrefix(trimmed, []byte("{")):
		return nil, fmt.Errorf("the line is not a JSON object, but starts with %.20q; put one object on each line", trimmed)
	}
	var r record
	err := json.Unmarshal(text, &r)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		at := max(int(syntax.Offset)-1, 0)
		return nil, fmt.Errorf("broken JSON at character %d (%w); %s", utf8.RuneCount(text[:at])+1, err, syntaxFix(text[:at], text[at:]))
	}
	return r, err
}

func syntaxFix(before, rest []byte) string {
	startsWith := func(prefix string) bool { return bytes.HasPrefix(rest, []byte(prefix)) }
	switch {
	case json.Valid(before) && bytes.HasSuffix(before, []byte("\r")):
		return "save the file with LF or CRLF line ends"
	case bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")) && (startsWith("}") || startsWith("]")):
		return "remove the comma before it"
	case json.Valid(before):
		return "put one object on each line, with nothing after it"
	case startsWith("NaN") || startsWith("Infinity"):
		return `write null, or the string "NaN", "+Inf" or "-Inf"`
	case startsWith("'") || startsWith("True") || startsWith("False") || startsWith("None"):
		return "this looks like Python; write records with json.dumps"
	}
	return `each record must be whole on one line, with line breaks in text written as \n`
}
