package openai

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
)

// sampler marks a server's tokens, since its kernels give other numbers than a trainer's.
const sampler = "server"

// ChatArgs is the args of Chat.
type ChatArgs struct {
	Sampling
	// LogProbs asks for log-probabilities, which some servers refuse.
	LogProbs bool

	keepsStop bool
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

// Prompts is what Generate reads: text, or messages.
type Prompts struct {
	Prompt batching.Column `callboard:",holds=messages"`
	Tools  batching.Column `callboard:",optional,holds=tools"`
}

// Conversations is what Chat reads. They may have images, for a server that takes those.
type Conversations struct {
	Messages batching.Column `callboard:",holds=messages-with-media"`
	Tools    batching.Column `callboard:",optional,holds=tools"`
}

// Samples is what Generate and Chat write.
type Samples struct {
	Response       []string
	PromptTokens   [][]int32   `json:"prompt_tokens"`
	ResponseTokens [][]int32   `json:"response_tokens"`
	LogProbs       [][]float32 `json:"log_probs"`
	Truncated      []bool
}

// Generate samples a response to each prompt.
//
//callboard:method drops
func (m *Model) Generate(ctx context.Context, in Prompts, args GenerateArgs) (Samples, error) {
	questions, err := m.questions(ctx, "prompt", in.Prompt, in.Tools, args.Chat || args.SystemPrompt != "")
	if err != nil {
		return Samples{}, err
	}
	return m.sample(ctx, questions, args.ChatArgs)
}

// Chat samples the next message of each conversation.
//
//callboard:method drops
func (m *Model) Chat(ctx context.Context, in Conversations, args ChatArgs) (Samples, error) {
	questions, err := m.questions(ctx, "messages", in.Messages, in.Tools, true)
	if err != nil {
		return Samples{}, err
	}
	return m.sample(ctx, questions, args)
}

var (
	errNoTokens = errors.New("the server left out token ids or log-probabilities, which a trainer needs; upgrade it to a release that knows return_token_ids")
	errParsed   = errors.New("the server has taken reasoning or tool calls out of the response, so a reward would not see what the model wrote; remove its parsers from flags")
	// tooLong has the words of OpenAI, vLLM, SGLang and llama.cpp for a prompt that does not fit.
	tooLong = regexp.MustCompile(`maximum (context|model) length|context_length_exceeded|exceed_context_size`)
)

// feedsTrainer reports whether the call's samples are to be learned from.
func (m *Model) feedsTrainer(ctx context.Context) bool {
	return m.imported && !actor.Current(ctx).Evaluating
}

func (m *Model) checkCuts(ctx context.Context, s Sampling) error {
	if m.cutsLogProbs && m.feedsTrainer(ctx) && (s.TopP < 1 || s.Extra["top_p"] != nil || s.Extra["top_k"] != nil || s.Extra["min_p"] != nil) {
		return actor.Invalid(errors.New("this engine gives log-probabilities after top_p, top_k and min_p, which are not those that a trainer computes; remove these args"))
	}
	return nil
}

func (m *Model) sample(ctx context.Context, questions []question, args ChatArgs) (Samples, error) {
	if err := m.checkCuts(ctx, args.Sampling); err != nil {
		return Samples{}, err
	}
	actor.SetOrigin(ctx, "response_tokens", actor.Origin{Temperature: &args.Temperature, Sampler: sampler})
	n := len(questions)
	out := Samples{
		Response: make([]string, n), PromptTokens: make([][]int32, n), ResponseTokens: make([][]int32, n),
		LogProbs: make([][]float32, n), Truncated: make([]bool, n),
	}
	err := m.client.eachRow(ctx, n, func(ctx context.Context, row int) error {
		q := questions[row]
		q.seed, q.logProbs = actor.RowRNG(ctx, row).Int32(), args.LogProbs && !m.reasons || m.forTraining
		s, err := m.complete(ctx, q, args.Sampling)
		switch {
		case err != nil && tooLong.MatchString(err.Error()):
			actor.Drop(ctx, row, fmt.Sprintf("the prompt %.60q is too long; shorten such prompts, lower max_new_tokens, or give the server a longer context (%v)", q.text, err))
			return nil
		case err != nil || !m.forTraining:
		case len(s.promptTokens) == 0 || len(s.tokens) == 0 || len(s.logProbs) == 0:
			err = errNoTokens
		case s.parsed && m.imported:
			err = actor.Invalid(errParsed)
		}
		if err != nil {
			return fmt.Errorf("the row with the prompt %.60q: %w", q.text, err)
		}
		if q.logProbs {
			actor.Metrics(ctx).Sum("rows_without_log_probs", float64(1-min(len(s.logProbs), 1)))
		}
		if args.keepsStop && slices.Contains(args.Stop, s.stop) && !strings.Contains(s.text, s.stop) {
			s.text += s.stop
		}
		out.Response[row], out.Truncated[row] = s.text, s.truncated
		out.PromptTokens[row], out.ResponseTokens[row], out.LogProbs[row] = s.promptTokens, s.tokens, s.logProbs
		return nil
	})
	return out, err
}
