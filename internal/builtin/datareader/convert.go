package datareader

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// toColumn gives values a type. An error's text follows the column's name.
func toColumn(typ batching.Type, values []value.Value) (batching.Column, error) {
	switch {
	case typ.Kind == batching.JSON:
		rows := make([]json.RawMessage, len(values))
		for i, v := range values {
			rows[i] = v.JSON() // an absent value becomes null
		}
		return batching.FromJSON(rows)
	case slices.ContainsFunc(values, func(v value.Value) bool { return v == nil }):
		return batching.Column{}, errors.New("is missing")
	case isNumeric(typ):
		return numberColumn(typ, values)
	}
	texts := make([]string, len(values))
	for i, v := range values {
		var err error
		if texts[i], err = toText(v, typ); err != nil {
			return batching.Column{}, err
		}
	}
	if typ.Kind == batching.String {
		return batching.FromStrings(texts), nil
	}
	rows := make([][]byte, len(texts))
	for i, text := range texts {
		rows[i] = []byte(text)
	}
	return batching.FromBytes(rows), nil
}

// partError is a list or object where text is wanted, which a path into it would mend.
type partError struct {
	error
	// part is a likely path, from the value on.
	part string
}

func toText(v value.Value, typ batching.Type) (string, error) {
	switch kind := v.Kind(); {
	case kind == value.Text || kind&value.Number != 0:
		return v.Text(), nil
	case kind == value.Bytes:
		if text := v.Text(); typ.Kind == batching.Bytes || utf8.ValidString(text) {
			return text, nil
		}
		return "", fmt.Errorf("holds bytes that are not UTF-8, but a stage reads it as %s", typ)
	case kind == value.Cell && !isConversation(v.Nested()):
		if text := v.Text(); !strings.HasPrefix(text, "[{'role': ") && !strings.HasPrefix(text, "[{'content': ") {
			return text, nil
		}
		return "", mismatch(v, typ, "it looks like messages that NumPy printed; write the cell with json.dumps")
	case kind&(value.Cell|value.List|value.Object) == 0:
		return "", mismatch(v, typ, "write it as text in quotes")
	}
	v = v.Nested()
	if !isConversation(v) {
		return "", &partError{mismatch(v, typ, "write it as text"), firstText(v)}
	}
	messages := slices.Collect(v.Items())
	content := messages[len(messages)-1].Member("content")
	if parts := slices.Collect(content.Items()); len(parts) == 1 {
		content = parts[0].Member("text")
	}
	switch {
	case content.Kind() != value.Text:
		return "", mismatch(v, typ, "only a message of plain text can stand for text; use an actor that takes messages")
	case len(messages) > 1:
		return "", &partError{fmt.Errorf("holds %d messages, but a stage reads it as %s, which only a lone message can stand for; use an actor that takes messages", len(messages), typ), "-1.content"}
	}
	return content.Text(), nil
}

func isConversation(v value.Value) (is bool) {
	for item := range v.Items() {
		if is = item.Member("role").Kind() == value.Text; !is {
			break
		}
	}
	return is
}

// firstText returns the shortest path to text or a number, if there is one.
func firstText(v value.Value) string {
	for _, path := range v.Paths() {
		if v.Lookup(path).Kind()&(value.Text|value.Number) != 0 {
			return path
		}
	}
	return ""
}

func mismatch(v value.Value, typ batching.Type, fix string) error {
	const most = 40
	written := v.JSON()
	if v.Kind() == value.NotFinite {
		written = json.RawMessage(v)
	}
	shown := []rune(strings.Join(strings.Fields(string(written[:min(len(written), 4*most+1)])), " "))
	if len(shown) > most {
		shown = append(shown[:most], '…')
	}
	if string(v) == "NaN" && !isNumeric(typ) || v.Typed().Kind() == value.Null {
		fix = "give it a value, or remove the record"
	}
	return fmt.Errorf("is %s, but a stage reads it as %s; %s", string(shown), typ, fix)
}
