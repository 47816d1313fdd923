package episode

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/callboard/callboard/internal/base/seed"
)

const assistant = "assistant"

// message is what counts of one, in the form that chat templates take. It reads OpenAI's form too.
type message struct {
	Role       string     `json:"role"`
	Content    text       `json:"content"`
	Reasoning  string     `json:"reasoning_content,omitempty"`
	ToolCalls  []toolCall `json:"tool_calls,omitempty"`
	Name       string     `json:"name,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

type toolCall struct {
	Type     string `json:"type"`
	ID       string `json:"id"`
	Function struct {
		Name      string    `json:"name"`
		Arguments arguments `json:"arguments"`
	} `json:"function"`
}

// text is content that may come as a list of parts.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(t))
	}
	var parts []struct{ Text text }
	err := json.Unmarshal(data, &parts)
	for _, part := range parts {
		*t += part.Text
	}
	return err
}

// arguments is a call's JSON object, which OpenAI's API wraps in a string.
type arguments string

func (a *arguments) UnmarshalJSON(data []byte) error {
	if *a = arguments(data); data[0] != '"' {
		return nil
	}
	return json.Unmarshal(data, (*string)(a))
}

func (a arguments) MarshalJSON() ([]byte, error) {
	if json.Valid([]byte(a)) {
		return []byte(a), nil
	}
	return json.Marshal(string(a))
}

// canonical is the same after a client has parsed them and written them again.
func (a arguments) canonical() string {
	var value any
	decoder := json.NewDecoder(strings.NewReader(string(a)))
	if decoder.UseNumber(); decoder.Decode(&value) != nil {
		return string(a)
	}
	sorted, _ := json.Marshal(value) // it has just been read
	return string(sorted)
}

// digest goes on from that of the messages before. It leaves out what clients change in passing a reply back: ids, and spaces around it.
func (m message) digest(before uint64) uint64 {
	content := string(m.Content)
	if m.Role == assistant {
		content = strings.TrimSpace(content)
	}
	digest := seed.Mix(before, seed.Text(m.Role), seed.Text(content), seed.Text(strings.TrimSpace(m.Reasoning)))
	for _, call := range m.ToolCalls {
		digest = seed.Mix(digest, seed.Text(call.Function.Name), seed.Text(call.Function.Arguments.canonical()))
	}
	return digest
}

func (x *exchange) message() message {
	m := message{Role: assistant, Content: text(x.Content), Reasoning: x.Reasoning}
	for i, written := range x.ToolCalls {
		// Mistral's templates take only ids of nine letters and digits.
		call := toolCall{Type: "function", ID: fmt.Sprintf("c%08x", uint32(seed.Mix(x.stream, uint64(i))))}
		call.Function.Name, call.Function.Arguments = written.Name, arguments(written.Arguments)
		m.ToolCalls = append(m.ToolCalls, call)
	}
	return m
}
