package openai

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/callboard/callboard/actor"
)

// Requests is what Respond reads. Package spec says what they hold.
type Requests struct {
	Request       []json.RawMessage
	EarlierTokens [][]int32 `json:"earlier_tokens" callboard:",optional"`
}

// Replies is what Respond writes.
type Replies struct {
	Reply          []json.RawMessage
	PromptTokens   [][]int32   `json:"prompt_tokens"`
	ResponseTokens [][]int32   `json:"response_tokens"`
	LogProbs       [][]float32 `json:"log_probs"`
}

// Respond answers an agent's request. The engine batches those that are in flight, and keeps their caches.
//
//callboard:method overlaps
func (p *Preset) Respond(ctx context.Context, in Requests, args PolicyArgs) (out Replies, _ error) {
	if err := p.tokenizer.absence; err != nil {
		return out, actor.Invalid(fmt.Errorf("an agent needs the tokenizer and chat template in the model's own files: %w", err))
	}
	sampling := args.with(map[string]any{"stop_token_ids": p.tokenizer.Ends})
	if err := p.checkCuts(ctx, sampling); err != nil {
		return out, err
	}
	p.setOrigins(ctx, args.Temperature)
	for row, request := range in.Request {
		asked := map[string]any{"request": request, "earlier": nil, "args": args.forText(), "max_tokens": p.maxTokens}
		if in.EarlierTokens != nil {
			asked["earlier"] = in.EarlierTokens[row]
		}
		var e exchange
		err := p.tokenizer.ask("question", asked, &e)
		if err == nil && e.Reply == nil {
			err = p.answer(ctx, row, &e, sampling)
		}
		if err != nil {
			return out, err
		}
		out.Reply, out.PromptTokens = append(out.Reply, e.Reply), append(out.PromptTokens, e.Context)
		out.ResponseTokens, out.LogProbs = append(out.ResponseTokens, e.Tokens[:e.Length]), append(out.LogProbs, e.LogProbs[:e.Length])
	}
	return out, nil
}

// exchange is one request, as the tokenizer and the engine fill it in. If the context is full, it has a reply at once.
type exchange struct {
	Context  []int32
	Question json.RawMessage
	extension
	// Length counts the tokens up to the reply's end.
	Length int
	Reply  json.RawMessage
}

func (p *Preset) answer(ctx context.Context, row int, e *exchange, sampling Sampling) error {
	var limits struct {
		MaxNewTokens int `json:"max_new_tokens"`
		Stop         []string
	}
	if err := json.Unmarshal(e.Question, &limits); err != nil {
		return err
	}
	sampling.MaxNewTokens, sampling.Stop = limits.MaxNewTokens, limits.Stop
	sampled, err := p.extend(ctx, map[int][]int32{row: e.Context}, sampling, 0)
	if err != nil {
		return err
	}
	e.extension = *sampled[row]
	return p.tokenizer.ask("reply", map[string]any{"question": e.Question, "tokens": e.Tokens}, e)
}
