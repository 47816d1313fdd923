// Package chat brings a record's messages and tools into the form of OpenAI's API. Python's
// callboard._chat does the same for the Hugging Face actors, and shares its test cases.
//
// Its errors follow the name of the value. Keys keep their order, since templates print them.
package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// Media are the keys under which a record or a message has what is not text.
var Media = []string{"image", "images", "video", "videos", "audio", "audios"}

var (
	// ErrMedia is part of the error for a message that a text model cannot see all of.
	ErrMedia = errors.New("the model reads only text")

	errShape      = errors.New("must be text, or a list of messages with a role and content")
	shareGPTRoles = map[string]string{"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
)

// Message is one whose content is text.
type Message struct {
	Role, Content string
	// others has its further members, each with a comma before it.
	others []byte
}

// MarshalJSON implements [json.Marshaler].
func (m Message) MarshalJSON() ([]byte, error) {
	text := value.AppendText([]byte(`{"role":`), m.Role)
	return append(append(value.AppendText(append(text, `,"content":`...), m.Content), m.others...), '}'), nil
}

// CallsTools reports whether the message has tool calls.
func (m Message) CallsTools() bool {
	return value.Value(append(append([]byte(`{"":0`), m.others...), '}')).Member("tool_calls") != nil
}

// Messages reads a list of messages, or one alone. Text is a user's message.
func Messages(given value.Value) ([]Message, error) {
	if given.Kind() == value.Text {
		return []Message{{Role: "user", Content: given.Text()}}, nil
	}
	var messages []Message
	for _, item := range itemsOrSelf(given) {
		message, err := readMessage(item)
		if err != nil {
			return nil, err
		}
		messages = append(messages, message)
	}
	if len(messages) == 0 {
		return nil, errShape
	}
	return messages, nil
}

func readMessage(given value.Value) (m Message, err error) {
	keys := []string{"role", "content"}
	if member(given, "role") == nil && member(given, "value") != nil {
		keys = []string{"from", "value"}
	}
	role, content, calls := member(given, keys[0]), member(given, keys[1]), member(given, "tool_calls")
	if role.Kind() != value.Text || content == nil && IsEmpty(calls) {
		return m, errShape
	}
	if m.Role = role.Text(); keys[0] == "from" {
		m.Role = cmp.Or(shareGPTRoles[m.Role], m.Role)
	}
	if keys[0] == "from" && role.Text() == "function_call" && content.Kind() == value.Text {
		listed := strings.TrimSpace(content.Text())
		if !strings.HasPrefix(listed, "[") {
			listed = "[" + listed + "]"
		}
		return readMessage(append(value.AppendText([]byte(`{"role":"assistant","tool_calls":`), listed), '}'))
	}
	if key := mediaIn(given); key != "" {
		return m, fmt.Errorf("has a message with %q, and %w", key, ErrMedia)
	}
	if m.Content, err = textOf(content, m.Role); err != nil {
		return m, err
	}
	for key, item := range given.Members() {
		if key == "tool_calls" && !IsEmpty(item) {
			if item, err = toolCalls(item); err != nil {
				return m, err
			}
		} else if key == "tool_calls" || item.Kind() == value.Null || slices.Contains(keys, key) {
			continue
		}
		m.others = append(append(value.AppendText(append(m.others, ','), key), ':'), item.JSON()...)
	}
	return m, nil
}

func textOf(content value.Value, role string) (string, error) {
	if content == nil {
		return "", nil
	}
	parts := itemsOrSelf(content)
	if role == "tool" && content.Kind() != value.Text && !slices.ContainsFunc(parts, isPart) { // a function's result
		var compact bytes.Buffer
		err := json.Compact(&compact, content.JSON())
		return compact.String(), err
	}
	var text strings.Builder
	for _, part := range parts {
		if part.Kind() == value.Object {
			if kind := cmp.Or(textAt(part, "type"), mediaIn(part), "text"); !slices.Contains([]string{"text", "input_text", "output_text"}, kind) {
				return "", fmt.Errorf("has a part of the type %.40q, and %w", kind, ErrMedia)
			}
			part = part.Member("text")
		}
		if part.Kind() != value.Text {
			return "", errors.New("has content that is neither text nor a list of parts with text")
		}
		text.WriteString(part.Text())
	}
	return text.String(), nil
}

func isPart(item value.Value) bool {
	kind := strings.TrimSuffix(strings.TrimPrefix(textAt(item, "type"), "input_"), "_url")
	return kind == "text" || kind == "output_text" || slices.Contains(Media, kind)
}

func mediaIn(object value.Value) string {
	for key, item := range object.Members() {
		if slices.Contains(Media, key) && !IsEmpty(item) {
			return key
		}
	}
	return ""
}

// IsEmpty reports whether a value is absent, null, or text, a list or an object with nothing in it.
func IsEmpty(v value.Value) bool {
	v = v.Typed()
	return v == nil || v.Kind() == value.Null || v.Kind()&(value.Text|value.List|value.Object) != 0 && len(bytes.TrimSpace(v[1:len(v)-1])) == 0
}

// member takes a null for absent. Parquet gives every object the keys of all the others in its column, as nulls.
func member(object value.Value, key string) value.Value {
	if item := object.Member(key); item.Kind() != value.Null {
		return item
	}
	return nil
}

func textAt(object value.Value, key string) string {
	if item := object.Member(key); item.Kind() == value.Text {
		return item.Text()
	}
	return ""
}

func itemsOrSelf(v value.Value) []value.Value {
	if v.Kind() == value.List {
		return slices.Collect(v.Items())
	}
	return []value.Value{v}
}
