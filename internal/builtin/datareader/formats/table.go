package formats

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"

	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// table is CSV or TSV whose first row names the columns.
type table struct {
	rows    rowReader
	options Options
	// names ends with the last column that has one.
	names   []string
	header  Place
	records int64
}

// scanTable is given the start of in too, without blank lines.
func scanTable(in *bufio.Reader, start []byte, options Options, visit func(Record) error) error {
	t := &table{options: options, rows: rowReader{in: in, at: Place{File: options.Name}}}
	if err := t.readHeader(start); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	var object []byte
	var total Place
	for {
		cells, err := t.rows.readRow()
		switch {
		case errors.Is(err, io.EOF) && total.Line > 0:
			return total.Errorf("the last row looks like a spreadsheet's totals; remove it, or move it up if it is a record")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case t.repeatsHeader(cells):
			continue
		case t.records == 0 && isUnits(cells):
			return t.rows.start.Errorf("the row looks like units or a rule below the column names; remove it, or move it down if it is a record")
		}
		if object, err = t.appendRecord(object[:0], cells); err != nil {
			return err
		}
		t.records++
		if total = (Place{}); isTotal(cells) {
			total = t.rows.start
		}
		if err := visit(Record{Object: object, Place: t.rows.start, Offset: -1}); err != nil {
			return err
		}
	}
}

// isUnits recognizes a row of nothing but blanks, dashes and such as (kg).
func isUnits(cells []string) bool {
	return len(cells) > 1 && isBlank(strings.Trim(cells[0], "-")) && !slices.ContainsFunc(cells, func(cell string) bool {
		cell = strings.Trim(cell, " -")
		return len(cell) > 0 && (cell[0] != '(' || cell[len(cell)-1] != ')')
	})
}

func isTotal(cells []string) bool {
	label := strings.Trim(cells[0], " :")
	return len(cells) > 1 && slices.ContainsFunc([]string{"total", "totals", "grand total"}, func(word string) bool { return strings.EqualFold(label, word) })
}

func firstLine(text []byte) string {
	if end := bytes.IndexAny(text, "\r\n"); end >= 0 {
		text = text[:end]
	}
	return string(text)
}

// excelSeparator reads a line such as sep=; which tells Excel the separator.
func excelSeparator(line string) (separator string) {
	line = strings.Trim(line, `"`)
	if len(line) > len("sep=") && strings.EqualFold(line[:len("sep=")], "sep=") {
		if r, size := utf8.DecodeRuneInString(line[len("sep="):]); strings.Trim(line[len("sep=")+size:], `,; "`+"\t") == "" {
			return string(r)
		}
	}
	return ""
}

func (t *table) readHeader(start []byte) error {
	line := firstLine(start)
	declared := excelSeparator(line)
	separator := cmp.Or(t.options.Separator, declared)
	if separator == "" {
		var rival string
		if separator, rival = guessSeparator(line, t.options); rival != "" {
			return Place{File: t.options.Name, Line: 1}.Errorf("both %q and %q could part the column names; set %s.separator", separator, rival, t.options.Key)
		}
	}
	t.rows.begin(separator, strings.Contains(line, separator+" ") && strings.Count(strings.TrimSuffix(line, separator), separator) == strings.Count(line, separator+" "))
	cells, err := t.rows.readRow()
	if err == nil && declared != "" {
		cells, err = t.rows.readRow()
	}
	if err != nil {
		return err
	}
	t.header = t.rows.start
	for _, cell := range cells {
		t.names = append(t.names, strings.TrimSpace(cell))
	}
	for len(t.names) > 0 && t.names[len(t.names)-1] == "" {
		t.names = t.names[:len(t.names)-1]
	}
	if len(t.names) > MaxColumns {
		return t.header.tooWide()
	}
	t.respellNames()
	seen := map[string]int{}
	for i, name := range t.names {
		if seen[name] > 0 && name != "" {
			return t.header.Errorf("columns %d and %d are both named %q; rename one", seen[name], i+1, name)
		}
		seen[name] = i + 1
	}
	return nil
}

// respellNames lets Prompt serve for prompt, where no column has that very name.
func (t *table) respellNames() {
	for _, wanted := range t.options.Wanted {
		if slices.Contains(t.names, wanted) {
			continue
		}
		for i, name := range t.names {
			if strings.EqualFold(name, wanted) && !slices.Contains(t.options.Wanted, name) {
				t.names[i] = wanted
			}
		}
	}
}

// guessSeparator takes the one that gives the most wanted names, then the one
// that the format or the file's name implies, then the most frequent.
func guessSeparator(header string, options Options) (best, rival string) {
	usual := ","
	if options.Format == "tsv" || options.Format == "" && extension(options.Name) == ".tsv" {
		usual = "\t"
	}
	best = usual
	var bestScore []int
	for _, separator := range []string{",", "\t", ";", "|"} {
		score := []int{wantedNames(header, separator, options), 0, countOutsideQuotes(header, separator)}
		if separator == "\t" && usual == "\t" {
			score[1] = 1
		}
		switch order := slices.Compare(score, bestScore); {
		case score[2] == 0:
		case order > 0:
			best, bestScore, rival = separator, score, ""
		case order == 0:
			rival = separator
		}
	}
	return best, rival
}

func wantedNames(header, separator string, options Options) (n int) {
	for name := range strings.SplitSeq(header, separator) {
		name = strings.Trim(name, `" `)
		if slices.ContainsFunc(options.Wanted, func(wanted string) bool { return strings.EqualFold(name, wanted) }) {
			n++
		}
	}
	return n
}

func looksLikeTable(start []byte, options Options) bool {
	header := firstLine(start)
	separator, _ := guessSeparator(header, options)
	return excelSeparator(header) != "" || wantedNames(header, cmp.Or(options.Separator, separator), options) > 0
}

// repeatsHeader finds the place where two files were joined.
func (t *table) repeatsHeader(cells []string) bool {
	return len(t.names) > 1 && len(cells) >= len(t.names) && slices.EqualFunc(cells[:len(t.names)], t.names, func(cell, name string) bool {
		return strings.EqualFold(strings.TrimSpace(cell), name)
	})
}

func (t *table) appendRecord(object []byte, cells []string) ([]byte, error) {
	for len(cells) > len(t.names) && isBlank(cells[len(cells)-1]) {
		cells = cells[:len(cells)-1]
	}
	if len(cells) != len(t.names) {
		return nil, t.misfit(len(cells))
	}
	object = append(object, '{')
	for i, name := range t.names {
		if name == "" { // such as a data frame's index
			if isBlank(cells[i]) {
				continue
			}
			name = fmt.Sprintf("column_%d", i+1)
		}
		object = value.AppendCell(value.AppendKey(object, name), cells[i], t.rows.separator() == ";")
	}
	return append(object, '}'), nil
}

func (t *table) misfit(cells int) error {
	fix := fmt.Sprintf("put cells that hold %q or a line break in quotes", t.rows.separator())
	if t.records == 0 {
		fix = fmt.Sprintf("remove any title above the column names, %s, or set %s.separator", fix, t.options.Key)
	}
	return t.rows.start.Errorf("the row has %s, but line %d names %s (%.60q); %s",
		english.Plural(cells, "cell", ""), t.header.Line, english.Plural(len(t.names), "column", ""), strings.Join(t.names, t.rows.separator()), fix)
}
