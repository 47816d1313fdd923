package report

import (
	"encoding/json"
	"strings"

	"github.com/parquet-go/jsonlite"
)

const (
	// A sample's text is shortened to maxTextBytes, or down to minTextBytes where its step has no room.
	maxTextBytes, minTextBytes = 32 << 10, 128
	// textsInValue is how many times as much a conversation or another structure may take.
	textsInValue = 8
)

// shorten takes the middle out of a value's long texts. A structure stays one, unless it is too large even with short texts.
func shorten(encoded json.RawMessage, limit int) json.RawMessage {
	if len(encoded) <= limit {
		return encoded
	}
	value, err := jsonlite.Parse(string(encoded))
	for each := limit; err == nil && each >= minTextBytes; each /= 2 {
		if short := appendShort(nil, value, each); len(short) <= textsInValue*max(limit, 1<<10) {
			return short
		}
	}
	return jsonlite.AppendQuote(nil, withoutMiddle(string(encoded), limit))
}

func appendShort(to []byte, value *jsonlite.Value, limit int) []byte {
	inner := func(to []byte, value *jsonlite.Value) []byte { return appendShort(to, value, limit) }
	switch kind := value.Kind(); {
	case len(value.JSON()) <= limit:
	case kind == jsonlite.Array:
		return jsonlite.AppendArray(to, value.Array, inner)
	case kind == jsonlite.Object:
		return jsonlite.AppendObject(to, value.Object, inner)
	case kind == jsonlite.String && len(value.String()) > limit:
		return jsonlite.AppendQuote(to, withoutMiddle(value.String(), limit))
	}
	return value.Append(to)
}

func withoutMiddle(text string, limit int) string {
	return strings.ToValidUTF8(text[:limit/2]+" […] "+text[len(text)-limit/2:], "")
}
