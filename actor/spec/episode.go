package spec

import (
	"encoding/json"

	"github.com/callboard/callboard/batching"
)

// Respond is the method by which a model answers agents. It gets one row for each request, with the id of the
// episode's row, a random stream of the request's own, and the args of the agent's stage.
//
// It reads the columns request, a [Request] as JSON, and earlier_tokens. It writes reply, a [Reply] as JSON;
// prompt_tokens, the whole context; and response_tokens and log_probs, which it has sampled after that.
const Respond = "respond"

// Request is what an agent has asked of a model.
type Request struct {
	// Messages and Tools are as OpenAI's API has them. Without messages, the model is to go on from Prompt.
	Messages []json.RawMessage `json:"messages,omitempty"`
	Tools    []json.RawMessage `json:"tools,omitempty"`
	Prompt   string            `json:"prompt"`
	// Continues counts the first messages, if they are an earlier request's and then its reply. The column
	// earlier_tokens then has that one's context and sample, which a model should keep, and only add to.
	Continues int `json:"continues,omitempty"`
	// NoCalls means that the reply is all text, though the model is shown tools.
	NoCalls bool `json:"no_calls,omitempty"`
	// Stop adds to the stage's, and MaxNewTokens can only lower the stage's.
	Stop         []string `json:"stop,omitempty"`
	MaxNewTokens int      `json:"max_new_tokens,omitempty"`
}

// Reply is a model's answer to a [Request].
type Reply struct {
	// Content leaves out the reasoning, the calls, and a stop text with all that follows it.
	Content   string     `json:"content"`
	Reasoning string     `json:"reasoning,omitempty"`
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
	// Written is all that the model wrote, as generate's response has it.
	Written string `json:"written"`
	Ending  Ending `json:"ending"`
	// PromptLength is for a model that tells a prompt's tokens from a response's: so many of the context are the prompt.
	PromptLength int `json:"prompt_length,omitempty"`
}

// ToolCall is a call that a model has written. Its arguments are the text of a JSON object.
type ToolCall struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// Ending says why a reply has ended.
type Ending string

// The endings.
const (
	// EndToken means that the model has ended it.
	EndToken Ending = "end"
	// StopText means that it has written one of the texts to stop at.
	StopText Ending = "stop"
	// Length means that max_new_tokens or the end of the context has cut it off.
	Length Ending = "length"
	// ContextFull means that there was no room for a single token. The reply's content says what the limit is.
	ContextFull Ending = "full"
)

// SequenceLengths is the column that cuts an episode's tokens into sequences. For each it has two numbers: how many of
// the row's prompt_tokens are its prompt, and how many of the row's response_tokens follow that.
const SequenceLengths = "sequence_lengths"

// Recorded returns the columns that a stage with `uses` writes, beside those of its method.
func Recorded() []Column {
	ragged := func(name string, dtype batching.DType) Column {
		return Column{Name: name, Type: batching.Type{Kind: batching.Ragged, DType: dtype}}
	}
	return []Column{
		{Name: "response", Type: batching.Type{Kind: batching.String}},
		{Name: "messages", Type: batching.Type{Kind: batching.JSON}},
		ragged("prompt_tokens", batching.I32), ragged("response_tokens", batching.I32), ragged("log_probs", batching.F32),
		ragged("loss_mask", batching.Bool), ragged(SequenceLengths, batching.I32),
		{Name: "truncated", Type: batching.Type{Kind: batching.Dense, DType: batching.Bool}},
	}
}
