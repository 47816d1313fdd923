package batching

import (
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/parquet-go/jsonlite"
)

// With encoding/json, a frame's header would take most of the time of a call on a small batch.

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

func appendString(text []byte, s string) []byte {
	return jsonlite.AppendQuote(text, strings.ToValidUTF8(s, "\ufffd"))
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

var errNoHeader = errors.New("its header is not a JSON object of tensors")

func parseHeader(text string) (h header, _ error) {
	root, err := jsonlite.Parse(text)
	if err != nil || text[0] != '{' || !jsonlite.Valid(text) || !utf8.ValidString(text) {
		return h, errNoHeader
	}
	sound := true
	is := func(kind jsonlite.Kind, value *jsonlite.Value) bool {
		sound = sound && value.Kind() == kind
		return sound
	}
	for name, entry := range root.Object {
		switch {
		case !is(jsonlite.Object, entry) || name == metadataKey && h.metadata != nil:
			return h, errNoHeader
		case name == metadataKey:
			h.metadata = make(map[string]string)
			for key, value := range entry.Object {
				if is(jsonlite.String, value) {
					h.metadata[key] = value.String()
				}
			}
			continue
		}
		t := tensor{name: name}
		for key, value := range entry.Object {
			switch {
			case key == "dtype" && is(jsonlite.String, value):
				t.dtype = DType(value.String())
			case key == "shape" && is(jsonlite.Array, value):
				t.shape, sound = sizesIn(value)
			case key == "data_offsets" && is(jsonlite.Array, value):
				t.offsets, sound = sizesIn(value)
			default:
				sound = false
			}
		}
		h.tensors = append(h.tensors, t)
	}
	if !sound {
		return h, errNoHeader
	}
	return h, nil
}

func sizesIn(list *jsonlite.Value) (sizes []int, sound bool) {
	sizes = make([]int, 0, list.Len())
	for item := range list.Array {
		size, err := strconv.ParseUint(item.JSON(), 10, strconv.IntSize-1)
		if err != nil {
			return nil, false
		}
		sizes = append(sizes, int(size))
	}
	return sizes, true
}
