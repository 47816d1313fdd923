package episode

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"github.com/callboard/callboard/actor/spec"
)

// These are OpenAI's forms. They hold no time, so that all which an agent sees follows from its row.

const codeContextFull = "context_length_exceeded"

type refusal struct {
	status  int
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

var errOver = &refusal{status: http.StatusServiceUnavailable, Type: "server_error", Code: "episode_over", Message: "this episode is over, and nothing that it returns will count"}

func refuse(code, format string, args ...any) *refusal {
	return &refusal{status: http.StatusBadRequest, Type: "invalid_request_error", Code: code, Message: fmt.Sprintf(format, args...)}
}

func (r *refusal) withStatus(status int) *refusal {
	r.status = status
	return r
}

func (r *refusal) send(w http.ResponseWriter) {
	w.Header().Set("X-Should-Retry", "false")
	sendJSON(w, r.status, map[string]any{"error": r})
}

func sendJSON(w http.ResponseWriter, status int, value any) {
	encoded, _ := json.Marshal(value) // these are plain structs
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(encoded)))
	w.WriteHeader(status)
	_, _ = w.Write(encoded) // an agent may hang up
}

type completion struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int      `json:"created"`
	Model   string   `json:"model"`
	Choices []choice `json:"choices"`
	Usage   *usage   `json:"usage,omitempty"`
}

type choice struct {
	Index        int       `json:"index"`
	Message      *reply    `json:"message,omitempty"`
	Delta        *reply    `json:"delta,omitempty"`
	Text         *string   `json:"text,omitempty"`
	LogProbs     *struct{} `json:"logprobs"`
	FinishReason *string   `json:"finish_reason"`
}

type reply struct {
	Role      string      `json:"role,omitempty"`
	Content   *string     `json:"content,omitempty"`
	Reasoning string      `json:"reasoning_content,omitempty"`
	ToolCalls []replyCall `json:"tool_calls,omitempty"`
}

type replyCall struct {
	Index    *int          `json:"index,omitempty"`
	ID       string        `json:"id"`
	Type     string        `json:"type"`
	Function spec.ToolCall `json:"function"`
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
}

func (x *exchange) choice(index int, isChat bool) choice {
	c := choice{Index: index, FinishReason: new("stop")}
	if len(x.ToolCalls) > 0 {
		c.FinishReason = new("tool_calls")
	} else if x.Ending == spec.Length {
		c.FinishReason = new("length")
	}
	if !isChat {
		c.Text = &x.Content
		return c
	}
	c.Message = &reply{Role: assistant, Content: &x.Content, Reasoning: x.Reasoning}
	for i, call := range x.message().ToolCalls {
		c.Message.ToolCalls = append(c.Message.ToolCalls, replyCall{ID: call.ID, Type: call.Type, Function: x.ToolCalls[i]})
	}
	return c
}

func sendAnswers(w http.ResponseWriter, asked *body, model string, isChat bool, answers []*exchange) {
	whole := completion{ID: fmt.Sprintf("cmpl-%016x", answers[0].stream), Object: "text_completion", Created: 1, Model: cmp.Or(asked.Model, model), Usage: &usage{PromptTokens: answers[0].context}}
	if isChat {
		whole.Object = "chat.completion"
	}
	for i, x := range answers {
		whole.Choices, whole.Usage.CompletionTokens = append(whole.Choices, x.choice(i, isChat)), whole.Usage.CompletionTokens+len(x.logProbs)
	}
	if whole.Usage.TotalTokens = whole.Usage.PromptTokens + whole.Usage.CompletionTokens; asked.Stream {
		stream(w, whole, isChat, asked.StreamOptions.IncludeUsage)
	} else {
		sendJSON(w, http.StatusOK, whole)
	}
}

// stream sends each choice once it is whole. An agent that stopped reading halfway would be trained on tokens that it never saw.
func stream(w http.ResponseWriter, whole completion, isChat, withUsage bool) {
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(used *usage, choices ...choice) {
		chunk := whole
		if chunk.Choices, chunk.Usage = append([]choice{}, choices...), used; isChat {
			chunk.Object += ".chunk"
		}
		encoded, _ := json.Marshal(chunk) // these are plain structs
		_, _ = fmt.Fprintf(w, "data: %s\n\n", encoded)
	}
	for _, c := range whole.Choices {
		if !isChat {
			send(nil, c)
			continue
		}
		for i := range c.Message.ToolCalls {
			c.Message.ToolCalls[i].Index = &i
		}
		send(nil, choice{Index: c.Index, Delta: c.Message})
		send(nil, choice{Index: c.Index, Delta: &reply{}, FinishReason: c.FinishReason})
	}
	if withUsage {
		send(whole.Usage)
	}
	_, _ = fmt.Fprint(w, "data: [DONE]\n\n")
}
