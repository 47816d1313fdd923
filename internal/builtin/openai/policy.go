package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
)

// PolicyArgs is the args of a preset's Generate, Turn and Respond, which include all of hf.Policy's.
type PolicyArgs struct {
	GenerateArgs
	TopK int
	// TemplateArgs are further variables for the chat template.
	TemplateArgs map[string]any
	// MicroBatchTokens bounds a call's requests in flight, by their prompts and max_new_tokens. 0 leaves that to the engine.
	MicroBatchTokens int64
}

// Validate refuses what hf.Policy does.
func (a *PolicyArgs) Validate() error {
	switch {
	case a.TopK < 0 || a.MicroBatchTokens < 0:
		return errors.New("top_k and micro_batch_tokens must be at least 0")
	case slices.Contains(a.Stop, ""):
		return errors.New("stop has an empty text, which would end every response at once; remove it")
	}
	return a.Sampling.Validate()
}

// with returns the sampling args with further fields of the request, which the user's own override.
func (a *PolicyArgs) with(fields map[string]any) Sampling {
	if a.TopK > 0 {
		fields["top_k"] = a.TopK
	}
	sampling := a.Sampling
	maps.Copy(fields, a.Extra)
	sampling.Extra = fields
	return sampling
}

// forText returns those that the tokenizer needs.
func (a *PolicyArgs) forText() map[string]any {
	args := map[string]any{"chat": a.Chat, "system_prompt": a.SystemPrompt, "max_new_tokens": a.MaxNewTokens, "stop": append([]string{}, a.Stop...)}
	if a.TemplateArgs != nil {
		args["template_args"] = a.TemplateArgs
	}
	return args
}

// Generate samples a response to each prompt.
//
//callboard:method drops
func (p *Preset) Generate(ctx context.Context, in Prompts, args PolicyArgs) (out Samples, _ error) {
	if p.tokenizer.absence != nil {
		fields := map[string]any{}
		if len(args.TemplateArgs) > 0 {
			fields["chat_template_kwargs"] = args.TemplateArgs
		}
		args.Sampling, args.keepsStop = args.with(fields), true
		return p.Model.Generate(ctx, in, args.GenerateArgs)
	}
	return out, p.sampleRows(ctx, "generate", map[string]batching.Column{"prompt": in.Prompt, "tools": in.Tools}, args, &out)
}

// Dialogues is what Turn reads. All but the prompt, the observation and the tools come from the turn before.
type Dialogues struct {
	Prompt         batching.Column `callboard:",holds=messages"`
	Observation    batching.Column `callboard:",optional,holds=messages"`
	PromptTokens   batching.Column `callboard:",optional"`
	ResponseTokens batching.Column `callboard:",optional"`
	LogProbs       batching.Column `callboard:",optional"`
	LossMask       batching.Column `callboard:",optional"`
	Messages       batching.Column `callboard:",optional"`
	Tools          batching.Column `callboard:",optional,holds=tools"`
}

// Turns is what Turn writes. All but the action hold every turn so far.
type Turns struct {
	Action []string
	Samples
	LossMask [][]bool `json:"loss_mask"`
	Messages []json.RawMessage
}

// Turn appends the observation to the turns before, masked, and samples an action after it.
//
//callboard:method drops
func (p *Preset) Turn(ctx context.Context, in Dialogues, args PolicyArgs) (out Turns, _ error) {
	if err := p.tokenizer.absence; err != nil {
		return out, actor.Invalid(fmt.Errorf("turn needs the tokenizer and chat template in the model's own files: %w", err))
	}
	if before := actor.OriginOf(ctx, "response_tokens").Temperature; before != nil && cmp.Or(*before, 1) != cmp.Or(args.Temperature, 1) {
		return out, actor.Invalid(fmt.Errorf("temperature is %v here, but the turns before were sampled at %v; give all turns the same", args.Temperature, *before))
	}
	return out, p.sampleRows(ctx, "turn", map[string]batching.Column{
		"prompt": in.Prompt, "observation": in.Observation, "prompt_tokens": in.PromptTokens, "response_tokens": in.ResponseTokens,
		"log_probs": in.LogProbs, "loss_mask": in.LossMask, "messages": in.Messages, "tools": in.Tools,
	}, args, &out)
}

// sampleRows has the tokenizer make the rows' contexts, the engine extend those, and the tokenizer make the columns.
func (p *Preset) sampleRows(ctx context.Context, method string, columns map[string]batching.Column, args PolicyArgs, out any) error {
	sampling := args.with(map[string]any{"stop_token_ids": p.tokenizer.Ends})
	if err := p.checkCuts(ctx, sampling); err != nil {
		return err
	}
	rows, err := records(columns)
	if err != nil || len(rows) == 0 {
		return err
	}
	request := map[string]any{"method": method, "rows": rows, "args": args.forText(), "max_tokens": p.maxTokens}
	answer := struct {
		Contexts map[int][]int32
		Rendered json.RawMessage
		Columns  any
		Dropped  map[int]string
		Metrics  map[string]float64
	}{Columns: out}
	if err := p.tokenizer.ask("sample", request, &answer); err != nil {
		return err
	}
	request["rendered"] = answer.Rendered
	if request["sampled"], err = p.extend(ctx, answer.Contexts, sampling, args.MicroBatchTokens); err != nil {
		return err
	}
	if err := p.tokenizer.ask("sample", request, &answer); err != nil {
		return err
	}
	for row, reason := range answer.Dropped {
		actor.Drop(ctx, row, reason)
	}
	for name, sum := range answer.Metrics {
		actor.Metrics(ctx).Sum(name, sum)
	}
	p.setOrigins(ctx, args.Temperature)
	return nil
}

func (p *Preset) setOrigins(ctx context.Context, temperature float64) {
	for _, column := range []string{"response_tokens", "response", "messages"} {
		actor.SetOrigin(ctx, column, actor.Origin{Temperature: &temperature, Vocabulary: p.tokenizer.Digest, VocabularySize: p.tokenizer.Size, Sampler: sampler})
	}
}

type extension struct {
	Tokens   []int32   `json:"tokens"`
	LogProbs []float32 `json:"log_probs"`
}

// extend takes and returns rows by their position in the call's input.
func (p *Preset) extend(ctx context.Context, contexts map[int][]int32, sampling Sampling, budget int64) (map[int]*extension, error) {
	rows, extensions := slices.Sorted(maps.Keys(contexts)), make(map[int]*extension)
	for _, row := range rows {
		extensions[row] = new(extension)
	}
	budget = cmp.Or(budget, math.MaxInt64)
	room := semaphore.NewWeighted(budget)
	return extensions, p.client.eachRow(ctx, len(rows), func(ctx context.Context, at int) error {
		row := rows[at]
		tokens := min(int64(len(contexts[row])+sampling.MaxNewTokens), budget)
		if err := room.Acquire(ctx, tokens); err != nil {
			return err
		}
		defer room.Release(tokens)
		s, err := p.complete(ctx, question{tokens: contexts[row], seed: actor.RowRNG(ctx, row).Int32(), logProbs: true}, sampling)
		if err == nil && (len(s.tokens) == 0 || len(s.logProbs) == 0) {
			err = errNoTokens
		}
		*extensions[row] = extension{s.tokens, s.logProbs}
		return err
	})
}
