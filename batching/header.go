package batching

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A frame's header is read and written by hand. With encoding/json it took most of the time of a call on a small batch.

// header is a frame's JSON header.
type header struct {
	tensors  []tensor
	metadata map[string]string
}

type tensor struct {
	name           string
	dtype          DType
	shape, offsets []int
}

func appendTensor(text []byte, name string, dtype DType, shape []int, at extent) []byte {
	text = appendString(append(appendString(text, name), `:{"dtype":`...), string(dtype))
	text = appendInts(append(text, `,"shape":`...), shape)
	return append(appendInts(append(text, `,"data_offsets":`...), []int{at.start, at.end}), '}')
}

// isPlain reports whether s stands for itself between quotes.
func isPlain(s string) bool {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c >= utf8.RuneSelf || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}

func appendString(text []byte, s string) []byte {
	if isPlain(s) {
		return append(append(append(text, '"'), s...), '"')
	}
	quoted, _ := json.Marshal(s) // cannot fail for a string
	return append(text, quoted...)
}

func appendInts(text []byte, numbers []int) []byte {
	text = append(text, '[')
	for i, n := range numbers {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(n), 10)
	}
	return append(text, ']')
}

func parseHeader(text string) (h header, _ error) {
	p := headerParser{rest: text, numbers: make([]int, 0, 24)}
	h.tensors = make([]tensor, 0, 6)
	p.object(func(name string) {
		switch {
		case name != metadataKey:
			h.tensors = append(h.tensors, p.tensor(name))
		case h.metadata != nil:
			p.fail()
		default:
			h.metadata = make(map[string]string)
			p.object(func(key string) { h.metadata[key] = p.string() })
		}
	})
	if p.skipSpace(); p.rest != "" || !strings.HasPrefix(text, "{") {
		p.fail()
	}
	if p.failed {
		return h, fmt.Errorf("its header is not a JSON object of tensors, at byte %d", len(text)-p.leftAtFailure)
	}
	return h, nil
}

// headerParser reads only the JSON that a header can hold. After a failure there is nothing left to read.
type headerParser struct {
	rest string
	// numbers backs all lists.
	numbers       []int
	failed        bool
	leftAtFailure int
}

func (p *headerParser) fail() {
	if !p.failed {
		p.failed, p.leftAtFailure, p.rest = true, len(p.rest), ""
	}
}

func (p *headerParser) skipSpace() {
	for p.rest != "" && (p.rest[0] == ' ' || p.rest[0] == '\n' || p.rest[0] == '\t' || p.rest[0] == '\r') {
		p.rest = p.rest[1:]
	}
}

func (p *headerParser) accept(mark byte) bool {
	if p.skipSpace(); p.rest == "" || p.rest[0] != mark {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

func (p *headerParser) expect(mark byte) {
	if !p.accept(mark) {
		p.fail()
	}
}

// sequence calls item for each of what stands between the brackets.
func (p *headerParser) sequence(open, closing byte, item func()) {
	if p.expect(open); p.accept(closing) {
		return
	}
	for more := true; more; more = p.accept(',') {
		item()
	}
	p.expect(closing)
}

func (p *headerParser) object(value func(key string)) {
	p.sequence('{', '}', func() {
		key := p.string()
		p.expect(':')
		value(key)
	})
}

func (p *headerParser) tensor(name string) tensor {
	t := tensor{name: name}
	p.object(func(key string) {
		switch key {
		case "dtype":
			t.dtype = DType(p.string())
		case "shape":
			t.shape = p.ints()
		case "data_offsets":
			t.offsets = p.ints()
		default:
			p.fail()
		}
	})
	return t
}

func (p *headerParser) string() string {
	p.expect('"')
	end := 0
	for ; end < len(p.rest) && p.rest[end] != '"'; end++ {
		if p.rest[end] == '\\' {
			end++
		}
	}
	if end >= len(p.rest) {
		p.fail()
		return ""
	}
	s := p.rest[:end]
	if p.rest = p.rest[end+1:]; isPlain(s) {
		return s
	}
	var unescaped string
	if json.Unmarshal([]byte(`"`+s+`"`), &unescaped) != nil {
		p.fail()
	}
	return unescaped
}

func (p *headerParser) ints() []int {
	first := len(p.numbers)
	p.sequence('[', ']', func() {
		p.skipSpace()
		digits := 0
		for digits < len(p.rest) && '0' <= p.rest[digits] && p.rest[digits] <= '9' {
			digits++
		}
		n, err := strconv.Atoi(p.rest[:digits])
		if err != nil || digits > 1 && p.rest[0] == '0' {
			p.fail()
			return
		}
		p.numbers, p.rest = append(p.numbers, n), p.rest[digits:]
	})
	return p.numbers[first:len(p.numbers):len(p.numbers)]
}
