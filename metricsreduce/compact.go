package metricsreduce

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Each call's metrics are written and read twice on their way to the head. With encoding/json
// that would take a twentieth of a small step, so the form that the SDKs write is handled here.

const compactStart = `{"version":1,"metrics":{`

func appendCompact(text []byte, states []namedState, misuse error) []byte {
	text = append(text, compactStart...)
	for i, m := range states {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(append(append(appendString(text, m.name), `:{"reducer":"`...), m.reducer...), `","state":[`...)
		for j, value := range m.state {
			if j > 0 {
				text = append(text, ',')
			}
			text = appendNumber(text, value)
		}
		text = append(text, "]}"...)
	}
	if text = append(text, '}'); misuse != nil {
		text = appendString(append(text, `,"error":`...), misuse.Error())
	}
	return append(text, '}')
}

// isPlain reports whether s stands for itself between quotes.
func isPlain(s string) bool {
	return !strings.ContainsFunc(s, func(c rune) bool { return c < ' ' || c > '~' || c == '"' || c == '\\' })
}

func appendString(text []byte, s string) []byte {
	if isPlain(s) {
		return append(append(append(text, '"'), s...), '"')
	}
	quoted, _ := json.Marshal(s) // cannot fail for a string
	return append(text, quoted...)
}

func appendNumber(text []byte, value float64) []byte {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return fmt.Appendf(text, `"%v"`, value)
	}
	return strconv.AppendFloat(text, value, 'g', -1, 64)
}

// readCompact reads a set that has no spaces, plain names and finite numbers. It leaves all
// else to encoding/json, which also words the errors.
func readCompact(text string) (metrics []namedJSON, ok bool) {
	r := compactReader{text}
	for ok = r.skip(compactStart); ok && r.rest != "}}"; {
		var m namedJSON
		ok = (len(metrics) == 0 || r.skip(",")) && r.string(&m.name) && r.skip(`:{"reducer":`) && r.string((*string)(&m.Reducer)) &&
			r.list(`,"state":[`, &m.State) && r.list(`,"values":[`, &m.Values) && r.list(`,"weights":[`, &m.Weights) && r.skip("}")
		metrics = append(metrics, m)
	}
	return metrics, ok
}

type compactReader struct{ rest string }

func (r *compactReader) skip(text string) (found bool) {
	r.rest, found = strings.CutPrefix(r.rest, text)
	return found
}

func (r *compactReader) string(into *string) (ok bool) {
	if r.skip(`"`) {
		*into, r.rest, ok = strings.Cut(r.rest, `"`)
	}
	return ok && isPlain(*into)
}

// list accepts a list that is absent.
func (r *compactReader) list(start string, into *[]number) (ok bool) {
	if !r.skip(start) {
		return true
	}
	var items string
	items, r.rest, ok = strings.Cut(r.rest, "]")
	for item := range strings.SplitSeq(items, ",") {
		value, err := strconv.ParseFloat(item, 64)
		if err != nil || !isJSONNumber(item) {
			return false
		}
		*into = append(*into, number(value))
	}
	return ok
}

// isJSONNumber rules out what only Go takes for a number: +1, .5, 1., 01, 0x1p2, 1_0 and Inf.
func isJSONNumber(parsed string) bool {
	const digits = "0123456789"
	unsigned := strings.TrimPrefix(parsed, "-")
	rest := strings.TrimLeft(unsigned, digits)
	if whole := len(unsigned) - len(rest); whole == 0 || whole > 1 && unsigned[0] == '0' {
		return false
	}
	fraction, pointed := strings.CutPrefix(rest, ".")
	exponent := strings.TrimLeft(fraction, digits)
	return (!pointed || exponent != fraction) && strings.Trim(exponent, digits+"eE+-") == ""
}
