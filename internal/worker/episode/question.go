package episode

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/seed"
)

const maxChoices = 128

// body is what counts of a request. The rest, such as its temperature, would make samples that cannot be trained on.
type body struct {
	Model               string
	Messages, Tools     []json.RawMessage
	Prompt, Stop        texts
	ToolChoice          any  `json:"tool_choice"`
	MaxTokens           *int `json:"max_tokens"`
	MaxCompletionTokens *int `json:"max_completion_tokens"`
	N                   *int
	Seed                int64
	Stream              bool
	StreamOptions       struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

// texts is a list, or one alone.
type texts []string

func (t *texts) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*t = make(texts, 1)
		return json.Unmarshal(data, &(*t)[0])
	}
	return json.Unmarshal(data, (*[]string)(t))
}

// question is a request that has been checked.
type question struct {
	spec.Request
	samples      int
	conversation []message
	// digests has one for the tools and the messages up to each. With the rest, they make up digest.
	digests []uint64
	digest  uint64
}

// question does not read again the messages that it begins with as the one before did, which may be nil.
func (b *body) question(isChat bool, before *question) (*question, error) {
	q := &question{samples: *cmp.Or(b.N, new(1))}
	q.Stop, q.NoCalls = slices.DeleteFunc(b.Stop, func(stop string) bool { return stop == "" }), b.ToolChoice == "none"
	limit := cmp.Or(b.MaxCompletionTokens, b.MaxTokens)
	switch {
	case q.samples < 1 || q.samples > maxChoices:
		return nil, fmt.Errorf("n is %d; it must be from 1 to %d", q.samples, maxChoices)
	case limit != nil && *limit < 1:
		return nil, fmt.Errorf("max_tokens is %d; it must be at least 1", *limit)
	case isChat && len(b.Messages) == 0:
		return nil, errors.New("messages must have at least one message")
	case !isChat && len(b.Prompt) != 1:
		return nil, errors.New("prompt must be one text")
	case !isChat:
		q.Prompt = b.Prompt[0]
	default:
		q.Messages, q.Tools = b.Messages, b.Tools
	}
	for _, tool := range q.Tools {
		q.digest = seed.Mix(q.digest, seed.Text(arguments(tool).canonical()))
	}
	q.conversation = make([]message, len(q.Messages))
	for i, given := range q.Messages {
		if before != nil && i < len(before.Messages) && bytes.Equal(given, before.Messages[i]) {
			q.conversation[i] = before.conversation[i]
		} else if err := json.Unmarshal(given, &q.conversation[i]); err != nil || q.conversation[i].Role == "" {
			return nil, fmt.Errorf("messages[%d] must have a role, and text or a list of parts as its content", i)
		}
		q.digest = q.conversation[i].digest(q.digest)
		q.digests = append(q.digests, q.digest)
	}
	q.MaxNewTokens = *cmp.Or(limit, new(0))
	q.digest = seed.Mix(q.digest, seed.Text(q.Prompt), uint64(q.MaxNewTokens), uint64(b.Seed))
	for _, stop := range q.Stop {
		q.digest = seed.Mix(q.digest, seed.Text(stop))
	}
	return q, nil
}

func (q *question) input(earlier []int32) *batching.Batch {
	// The encoder would go through all messages once more.
	rest := q.Request
	rest.Messages = nil
	encoded, _ := json.Marshal(rest) // it has just been read
	if len(q.Messages) > 0 {
		encoded = append(encoded[:len(encoded)-1], `,"messages":`...)
		for i, given := range q.Messages {
			encoded = append(append(encoded, "[,"[min(i, 1)]), given...)
		}
		encoded = append(encoded, "]}"...)
	}
	request, _ := batching.NewColumn(batching.Type{Kind: batching.JSON}, 1, encoded, []int64{0, int64(len(encoded))})
	input, _ := batching.New(map[string]batching.Column{"request": request, "earlier_tokens": batching.FromRagged([][]int32{earlier})})
	return input
}

// Trifle returns the input of a request for one token.
func Trifle() *batching.Batch {
	return (&question{Request: spec.Request{Prompt: "0", MaxNewTokens: 1}}).input(nil)
}

// answeredBy returns the conversation with a reply, which goes on from its last message if that is the assistant's.
func (q *question) answeredBy(x *exchange) []message {
	said, reply := slices.Clone(q.conversation), x.message()
	if len(said) == 0 {
		said = []message{{Role: "user", Content: text(q.Prompt)}}
	}
	if last := said[len(said)-1]; last.Role == assistant {
		said, reply.Content = said[:len(said)-1], last.Content+reply.Content
	}
	return append(said, reply)
}
