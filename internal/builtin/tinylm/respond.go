package tinylm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/builtin/chat"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// Requests is what Respond reads.
type Requests struct {
	Request       []spec.Request
	EarlierTokens [][]int32
}

// Replies is what Respond writes.
type Replies struct {
	Reply                        []spec.Reply
	PromptTokens, ResponseTokens [][]int32
	LogProbs                     [][]float32
}

// Respond answers agents. A conversation's first message is the prompt, and the others' contents begin the response.
// Given tools, a reply that starts with the alphabet's n-th character calls the n-th, with the rest as its first parameter.
func (lm *LM) Respond(ctx context.Context, in Requests, args SamplingArgs) (out Replies, _ error) {
	temperature, err := lm.beginSampling(ctx, args.Sampling)
	if err != nil {
		return out, err
	}
	for row, request := range in.Request {
		before, err := lm.contextOf(request, in.EarlierTokens[row])
		var r response
		if err == nil {
			room := lm.model.Config().MaxResponseTokens
			r, err = lm.answer(request, before, min(cmp.Or(args.MaxNewTokens, room), cmp.Or(request.MaxNewTokens, room)), temperature, actor.RowRNG(ctx, row))
		}
		if err != nil {
			return out, actor.Invalid(err)
		}
		out.Reply, out.PromptTokens = append(out.Reply, r.Reply), append(out.PromptTokens, slices.Concat(before.prompt, before.response))
		out.ResponseTokens, out.LogProbs = append(out.ResponseTokens, r.tokens), append(out.LogProbs, r.logProbs)
	}
	return out, nil
}

func (lm *LM) contextOf(request spec.Request, earlier []int32) (s sequence, err error) {
	first := request.Prompt
	for i, given := range request.Messages {
		messages, err := chat.Messages(value.Value(given))
		if err != nil {
			return s, fmt.Errorf("the message %#.60q %w", given, err)
		}
		if i == 0 {
			first = messages[0].Content
		} else if i >= request.Continues {
			if messages[0].Role == "tool" { // an error's text must not end the run
				messages[0].Content = strings.Map(lm.known, messages[0].Content)
			}
			tokens, err := lm.model.Encode(messages[0].Content)
			if s.response = append(s.response, tokens...); err != nil {
				return s, err
			}
			if messages[0].Role == "assistant" && i < len(request.Messages)-1 {
				s.response = append(s.response, lm.model.End())
			}
		}
	}
	if s.prompt, err = lm.model.Encode(first); err == nil && first == "" {
		err = errors.New("the prompt or the first message is empty")
	}
	s.response = slices.Concat(earlier[min(len(s.prompt), len(earlier)):], s.response)
	return s, err
}

func (lm *LM) known(symbol rune) rune {
	if strings.ContainsRune(lm.model.Config().Alphabet, symbol) {
		return symbol
	}
	return -1
}

type response struct {
	spec.Reply
	tokens   []int32
	logProbs []float32
}

func (lm *LM) answer(request spec.Request, before sequence, limit int, temperature float64, random *rand.Rand) (r response, err error) {
	if config := lm.model.Config(); len(before.prompt) > config.MaxPromptTokens || len(before.response) >= config.MaxResponseTokens {
		r.Ending, r.Content = spec.ContextFull, fmt.Sprintf("the first message may have %d tokens (max_prompt_tokens), and all others together %d (max_response_tokens)", config.MaxPromptTokens, config.MaxResponseTokens)
		return r, nil
	}
	if r.tokens, r.logProbs, err = lm.model.Sample(before.prompt, before.response, limit, temperature, random); err != nil {
		return r, err
	}
	r.Written, r.PromptLength, r.Ending = lm.model.Decode(r.tokens), len(before.prompt), spec.EndToken
	if r.Content = r.Written; lm.isCut(r.tokens) {
		r.Ending = spec.Length
	}
	for n := 1; n <= len(r.tokens) && len(request.Stop) > 0; n++ {
		written := lm.model.Decode(r.tokens[:n])
		if at := slices.IndexFunc(request.Stop, func(stop string) bool { return strings.HasSuffix(written, stop) }); at >= 0 {
			r.tokens, r.logProbs = r.tokens[:n], r.logProbs[:n]
			r.Written, r.Content, r.Ending = written, strings.TrimSuffix(written, request.Stop[at]), spec.StopText
		}
	}
	if tool := int(r.tokens[0]); r.Content != "" && tool < len(request.Tools) && !request.NoCalls {
		r.Content, r.ToolCalls = "", []spec.ToolCall{callOf(value.Value(request.Tools[tool]), string([]rune(r.Content)[1:]))}
	}
	return r, nil
}

func callOf(tool value.Value, argument string) spec.ToolCall {
	function, arguments := tool.Member("function"), map[string]string{}
	for name := range function.Member("parameters").Member("properties").Members() {
		arguments[name] = argument
		break
	}
	encoded, _ := json.Marshal(arguments) // texts always encode
	return spec.ToolCall{Name: function.Member("name").Text(), Arguments: string(encoded)}
}
