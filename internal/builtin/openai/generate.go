package openai

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/callboard/callboard/actor"
)

// ChatArgs is the args of Chat.
type ChatArgs struct {
	Sampling
	// LogProbs asks for log-probabilities, which some servers refuse.
	LogProbs bool
}

// SetDefaults asks for log-probabilities.
func (a *ChatArgs) SetDefaults() {
	a.Sampling.SetDefaults()
	a.LogProbs = true
}

// GenerateArgs is the args of Generate.
type GenerateArgs struct {
	ChatArgs
	// Chat sends the prompt as a user's message. A system prompt implies it.
	Chat bool
}

// Prompts is what Generate reads.
type Prompts struct{ Prompt []string }

// Conversations is what Chat reads. Messages reach the server unchanged.
type Conversations struct{ Messages []json.RawMessage }

// Samples is what Generate and Chat write.
type Samples struct {
	Response                     []string
	PromptTokens, ResponseTokens [][]int32
	LogProbs                     [][]float32
	Truncated                    []bool
}

// Generate samples a response to each text.
func (m *Model) Generate(ctx context.Context, in Prompts, args GenerateArgs) (Samples, error) {
	questions := make([]question, len(in.Prompt))
	for row, text := range in.Prompt {
		if questions[row].text = text; args.Chat || args.SystemPrompt != "" {
			questions[row].messages = []json.RawMessage{message("user", text)}
		}
	}
	return m.sample(ctx, questions, args.ChatArgs)
}

// Chat samples the next message of each conversation.
func (m *Model) Chat(ctx context.Context, in Conversations, args ChatArgs) (Samples, error) {
	questions := make([]question, len(in.Messages))
	for row, messages := range in.Messages {
		q := &questions[row]
		if q.text = string(messages); json.Unmarshal(messages, &q.messages) != nil || len(q.messages) == 0 {
			return Samples{}, actor.Invalid(fmt.Errorf(`messages is %#.80q; give a list such as [{"role": "user", "content": "Hi"}], or call generate for plain text`, q.text))
		}
	}
	return m.sample(ctx, questions, args)
}

var errNoTokens = errors.New("the server left out token ids or log-probabilities, which a trainer needs; upgrade it to a release that knows return_token_ids")

func (m *Model) sample(ctx context.Context, questions []question, args ChatArgs) (Samples, error) {
	n := len(questions)
	out := Samples{
		Response: make([]string, n), PromptTokens: make([][]int32, n), ResponseTokens: make([][]int32, n),
		LogProbs: make([][]float32, n), Truncated: make([]bool, n),
	}
	err := m.client.eachRow(ctx, n, func(ctx context.Context, row int) error {
		q := questions[row]
		q.seed, q.logProbs = actor.RowRNG(ctx, row).Int32(), args.LogProbs || m.forTraining
		s, err := m.complete(ctx, q, args.Sampling)
		if err == nil && m.forTraining && (len(s.promptTokens) == 0 || len(s.tokens) == 0 || len(s.logProbs) == 0) {
			err = errNoTokens
		}
		if err != nil {
			return fmt.Errorf("the row with the prompt %.60q: %w", q.text, err)
		}
		if q.logProbs {
			actor.Metrics(ctx).Sum("rows_without_log_probs", float64(1-min(len(s.logProbs), 1)))
		}
		out.Response[row], out.Truncated[row] = s.text, s.truncated
		out.PromptTokens[row], out.ResponseTokens[row], out.LogProbs[row] = s.promptTokens, s.tokens, s.logProbs
		return nil
	})
	return out, err
}
