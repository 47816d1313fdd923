package value

import (
	"bytes"
	"encoding/json"
	"iter"
	"strings"
	"unsafe"

	"github.com/parquet-go/jsonlite"
)

// tokens yields each with its offset. This tokenizer checks nothing, and so passes on the marks and NaN, which others refuse.
func (v Value) tokens(yield func(int, string) bool) {
	text := unsafe.String(unsafe.SliceData(v), len(v)) // no token outlives the loop
	tokenizer, at := jsonlite.Tokenize(text), 0
	for token, ok := tokenizer.Next(); ok; token, ok = tokenizer.Next() {
		if at += strings.IndexByte(text[at:], token[0]); !yield(at, token) {
			return
		}
		at += len(token)
	}
}

// parts yields the items of a list, or the keys and values of an object in turn, if v opens with this bracket.
func (v Value) parts(bracket byte, yield func(Value) bool) {
	if len(v) == 0 || v[0] != bracket {
		return
	}
	depth, start := 0, 0
	for at, token := range v.tokens {
		if depth == 1 && start == 0 {
			start = at
		}
		switch token[0] {
		case '[', '{':
			depth++
			continue
		case bytesMark, cellMark, commaCellMark:
			continue
		case ']', '}':
			depth--
		}
		if depth == 1 {
			if token != "," && token != ":" && !yield(v[start:at+len(token)]) {
				return
			}
			start = 0
		}
	}
}

// Items yields a list's items, and nothing for other kinds.
func (v Value) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) { v.parts('[', yield) }
}

// Members yields an object's keys and values in order, and nothing for other kinds.
func (v Value) Members() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		var key Value
		v.parts('{', func(part Value) bool {
			if key == nil {
				key = part
				return true
			}
			name := key.Text()
			key = nil
			return yield(name, part)
		})
	}
}

// Member returns an object's value for a key.
func (v Value) Member(key string) Value {
	for name, member := range v.Members() {
		if name == key {
			return member
		}
	}
	return nil
}

// JSON returns v as saved rows have it: bytes in base64, and numbers that are not finite as strings.
func (v Value) JSON() json.RawMessage {
	var out []byte
	done := 0
	for at, token := range v.tokens {
		var instead string
		switch token {
		case string(rune(bytesMark)), string(rune(cellMark)), string(rune(commaCellMark)):
		case "NaN":
			instead = `"NaN"`
		case "Infinity":
			instead = `"+Inf"`
		case "-Infinity":
			instead = `"-Inf"`
		default:
			continue
		}
		if isKey := bytes.HasPrefix(bytes.TrimSpace(v[at+len(token):]), []byte(":")); !isKey {
			out, done = append(append(out, v[done:at]...), instead...), at+len(token)
		}
	}
	if done == 0 {
		return json.RawMessage(v)
	}
	return append(out, v[done:]...)
}

// Valid reports whether text is JSON, with NaN and Infinity allowed.
func Valid(text []byte) bool {
	return json.Valid(text) || !bytes.ContainsAny(text, "\x01\x02\x03") && json.Valid(Value(text).JSON())
}

// Depth returns how deeply its lists and objects nest.
func (v Value) Depth() (deepest int) {
	depth := 0
	for _, token := range v.tokens {
		switch token {
		case "[", "{":
			depth++
			deepest = max(deepest, depth)
		case "]", "}":
			depth--
		}
	}
	return deepest
}
