package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// Tools reads a list of functions, or its JSON as text.
func Tools(given value.Value) (tools []json.RawMessage, _ error) {
	if IsEmpty(given) {
		return nil, nil
	}
	wrong := errors.New("must be a list of functions, each with a name and its parameters as a JSON schema")
	if given = parsed(given); given.Kind() != value.List {
		return nil, wrong
	}
	for tool := range given.Items() {
		tool = withoutNulls(nil, tool)
		function := functionOf(tool)
		if function == nil {
			return nil, wrong
		}
		if tool.Member("function") == nil {
			tool = fmt.Appendf(nil, `{"type":"function","function":%s}`, []byte(function))
		}
		tools = append(tools, tool.JSON())
	}
	return tools, nil
}

// toolCalls gives each call what the API asks for: a type, an id, and its arguments as text.
func toolCalls(given value.Value) (value.Value, error) {
	wrong := errors.New("has tool_calls that are no list of functions, each with a name and arguments")
	if given = parsed(given); given.Kind() != value.List {
		return nil, wrong
	}
	var calls []map[string]any
	for call := range given.Items() {
		call = withoutNulls(nil, call)
		function := functionOf(call)
		arguments := function.Member("arguments")
		if IsEmpty(arguments) {
			arguments = value.Value("{}")
		}
		if arguments = parsed(arguments); function == nil || arguments == nil {
			return nil, wrong
		}
		calls = append(calls, map[string]any{
			"type": "function", "id": cmp.Or(textAt(call, "id"), fmt.Sprintf("call%05d", len(calls))),
			"function": map[string]string{"name": textAt(function, "name"), "arguments": string(arguments.JSON())},
		})
	}
	return json.Marshal(calls)
}

// functionOf returns what names the function, whether or not it is wrapped, or nil.
func functionOf(item value.Value) value.Value {
	function := item.Member("function")
	if function == nil {
		function = value.Value("{")
		for key, v := range item.Members() {
			if key != "type" && key != "id" {
				function = append(value.AppendKey(function, key), v...)
			}
		}
		function = append(function, '}')
	}
	if function.Member("name").Kind() != value.Text {
		return nil
	}
	return function
}

// parsed returns what text spells in JSON, or nil. It leaves other kinds alone.
func parsed(v value.Value) value.Value {
	if v.Kind() != value.Text {
		return v
	}
	if text := bytes.TrimSpace([]byte(v.Text())); value.Valid(text) {
		return text
	}
	return nil
}

// withoutNulls appends a value, less the members that are null at any depth, but for the default of a schema that allows null.
func withoutNulls(to, v value.Value) value.Value {
	switch v.Kind() {
	case value.Object:
		to = append(to, '{')
		for key, item := range v.Members() {
			if item.Kind() != value.Null || key == "default" && bytes.Contains(v, []byte(`"null"`)) {
				to = withoutNulls(value.AppendKey(to, key), item)
			}
		}
		return append(to, '}')
	case value.List:
		to = append(to, '[')
		for item := range v.Items() {
			to = append(withoutNulls(to, item), ',')
		}
		return append(bytes.TrimSuffix(to, []byte(",")), ']')
	}
	return append(to, v...)
}
