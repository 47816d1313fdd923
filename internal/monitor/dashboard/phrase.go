package dashboard

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/parquet-go/jsonlite"

	"github.com/callboard/callboard/internal/run/samples"
	"github.com/callboard/callboard/internal/run/series"
)

// phrase finds a text in samples, in any case.
type phrase struct {
	lower string
	// A line that has the phrase has one of these once it is folded. Few lines pass that test, and only those are parsed.
	clues [][]byte
}

func newPhrase(text string) phrase {
	p := phrase{lower: strings.ToLower(text)}
	// JSON may spell these in other ways, and folding knows only the cases of ASCII.
	unsure := func(r rune) bool {
		return r < ' ' || strings.ContainsRune(`"\/<>&'`, r) || r >= utf8.RuneSelf && unicode.SimpleFold(r) != r
	}
	clue := slices.MaxFunc(append(strings.FieldsFunc(p.lower, unsure), ""), func(a, b string) int { return len(a) - len(b) })
	if p.clues = [][]byte{fold([]byte(clue), nil)}; utf8.RuneCountInString(clue) < len(clue) {
		p.clues = append(p.clues, fold([]byte(`\u`), nil))
	}
	return p
}

// fold sets the bit that tells the cases of a letter apart, in all bytes alike, which is several times as fast as lowering them.
func fold(text, buffer []byte) []byte {
	const caseBits = 0x2020202020202020
	buffer = slices.Grow(buffer[:0], len(text))[:len(text)]
	i := 0
	for ; i+8 <= len(text); i += 8 {
		binary.NativeEndian.PutUint64(buffer[i:], binary.NativeEndian.Uint64(text[i:])|caseBits)
	}
	for ; i < len(text); i++ {
		buffer[i] = text[i] | ' '
	}
	return buffer
}

func (p phrase) mayBeIn(folded []byte) bool {
	return slices.ContainsFunc(p.clues, func(clue []byte) bool { return bytes.Contains(folded, clue) })
}

// likeliest are the columns in which a match says the most.
var likeliest = []string{"response", "messages"}

// framing are the keys of messages and tool calls whose values nobody has written.
var framing = []string{"role", "type", "id", "tool_call_id"}

// in returns a column that has the phrase, and the text there. The empty phrase is in every row.
func (p phrase) in(row *jsonlite.Value) (column, text string, found bool) {
	for _, column := range likeliest {
		if text, found := p.inValue(series.Field(row, column)); found {
			return column, text, true
		}
	}
	for column, value := range series.Fields(row) {
		if column != samples.NoteKey && !slices.Contains(likeliest, column) {
			if text, found := p.inValue(value); found {
				return column, text, true
			}
		}
	}
	return "", "", p.lower == ""
}

func (p phrase) inValue(value *jsonlite.Value) (text string, found bool) {
	switch {
	case value == nil:
	case value.Kind() == jsonlite.String:
		text = value.String()
		return text, strings.Contains(text, p.lower) || strings.Contains(strings.ToLower(text), p.lower)
	case value.Kind() == jsonlite.Array:
		for item := range value.Array {
			if text, found = p.inValue(item); found {
				break
			}
		}
	default:
		for key, item := range series.Fields(value) {
			if slices.Contains(framing, key) {
				continue
			} else if text, found = p.inValue(item); found {
				return text, true
			} else if key == "arguments" && strings.Contains(strings.ToLower(item.JSON()), p.lower) { // whose names and numbers the model has written too
				return item.JSON(), true
			}
		}
		return "", false
	}
	return text, found
}

// excerpt returns what stands around the first match in a text.
func (p phrase) excerpt(text string) string {
	const before, after = 80, 240
	lower, runes := strings.ToLower(text), []rune(text) // which keeps the number of runes, and not of bytes
	at := utf8.RuneCountInString(lower[:max(strings.Index(lower, p.lower), 0)])
	from, to := max(at-before, 0), min(at+utf8.RuneCountInString(p.lower)+after, len(runes))
	return strings.Repeat("…", min(from, 1)) + string(runes[from:to]) + strings.Repeat("…", min(len(runes)-to, 1))
}
