package datareader

import (
	"regexp"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/builtin/datareader/formats"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// lastNumber parts a text around its last number.
var lastNumber = regexp.MustCompile(`(?s)^(|.*[^\d.,])(\d[\d.,]*\d)(\D*)$`)

func (w *wantedColumn) holdsAnswers() bool {
	return slices.Contains(w.holds, "final-number") || slices.Contains(w.holds, "maths")
}

// settleAnswer gives an answer from a table with semicolons a decimal point, since a
// reward that reads the text would take the comma for a list's, or for one between thousands.
func (s *survey) settleAnswer(w *wantedColumn, at formats.Place, columns row) error {
	v := columns[w.Name]
	if v == nil || !w.holdsAnswers() {
		return nil
	}
	text, path := v.Text(), s.mapping.pathOf(w.Name)
	if strings.TrimSpace(text) == "" {
		return at.Errorf("%q is empty; give it an answer, or remove the record", path)
	}
	if !v.MayHaveDecimalComma() {
		return nil
	}
	parts := lastNumber.FindStringSubmatch(text)
	if parts == nil {
		return nil
	}
	mark := value.Value(value.AppendCell(nil, parts[2], true)).Mark()
	switch bracketed := strings.ContainsAny(parts[1], "([{"); {
	case bracketed && mark == value.UnclearComma:
		return at.Errorf(unclearComma, path)
	case bracketed: // such as the pair (1,2)
		return nil
	case mark == value.Comma || mark == value.UnclearComma:
		columns[w.Name] = value.AppendCell(nil, parts[1]+strings.Replace(parts[2], ",", ".", 1)+parts[3], true)
	}
	w.marks.add(at, mark)
	return nil
}
