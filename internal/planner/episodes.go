package planner

import (
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
)

const (
	defaultMaxRequests      = 256
	defaultMaxEpisodeTokens = 1 << 20
)

// Uses makes each call of a stage an episode, whose requests a model answers.
type Uses struct {
	Model string `json:"model"`
	// Args are those of its method respond.
	Args        json.RawMessage `json:"args,omitempty"`
	MaxRequests int32           `json:"max_requests"`
	MaxTokens   int32           `json:"max_tokens"`
	// Recorded are the stage's outputs that the worker adds to the method's own.
	Recorded []string `json:"recorded"`
	// OneSequenceFor is a stage that would take an episode's sequences for one.
	OneSequenceFor string `json:"one_sequence_for,omitempty"`
	// NoMaskFor is one that would train on tokens which the model has not sampled.
	NoMaskFor string `json:"no_mask_for,omitempty"`
}

// Sampler returns the model whose weights the stage's calls need.
func (s *Stage) Sampler() string {
	if s.Uses != nil {
		return s.Uses.Model
	}
	return s.Model
}

func (s *Stage) records(output string) bool {
	return s.Uses != nil && slices.Contains(s.Uses.Recorded, output)
}

// planUses returns nil for a stage without episodes, and otherwise adds the recorded columns to its method.
func (c *flowCompiler) planUses(stage origin, model *Model, method *spec.Method) *Uses {
	switch {
	case method.Agent && stage.Uses == "":
		c.errorf(stage.key+".call", "%s is an agent, so it needs a model to talk to; add `uses: %s` to the stage", stage.Call, c.likelyPolicy())
		return nil
	case stage.Uses == "":
		return nil
	case !method.Agent:
		c.errorf(stage.key+".uses", "%s is no agent; give it the parameters base_url and api_key (in Go, the option agent), or remove uses", stage.Call)
		return nil
	}
	c.checkAgent(stage, model, method)
	c.checkUsed(stage.key+".uses", c.plan.Model(stage.Uses))
	uses := &Uses{
		Model: stage.Uses, Args: ArgsOf(stage.Requests()),
		MaxRequests: c.limit(stage, pipefile.MaxRequestsArg, defaultMaxRequests), MaxTokens: c.limit(stage, pipefile.MaxEpisodeTokensArg, defaultMaxEpisodeTokens),
	}
	for _, column := range spec.Recorded() {
		switch own := slices.Contains(columnNames(method.Outputs), column.Name); {
		case !own:
			method.Outputs, uses.Recorded = append(slices.Clip(method.Outputs), column), append(uses.Recorded, column.Name)
		case column.Kind == batching.Ragged:
			c.errorf(stage.key+".call", "%s writes %q, which is recorded for it; give that output another name", stage.Call, column.Name)
		}
	}
	return uses
}

func (c *flowCompiler) likelyPolicy() string {
	if at := slices.IndexFunc(c.plan.Models, func(m Model) bool { return !m.Trains && m.Actor.Method(spec.Respond) != nil }); at >= 0 {
		return c.plan.Models[at].Name
	}
	return "MODEL"
}

func (c *flowCompiler) checkAgent(stage origin, model *Model, method *spec.Method) {
	switch key := stage.key + ".call"; {
	case method.Expands || method.Scope == spec.GroupScope || method.Scope == spec.BatchScope:
		c.errorf(key, "an episode is one row, so %s can have no wider scope and make no new rows", stage.Call)
	case model.Collective || model.Ranks > 1:
		c.errorf(key, "an episode runs in one process, so %s can neither train, nor be collective, nor have ranks; give it replicas", model.Name)
	case model.WeightsFrom != "" || model.Colocate != "":
		c.errorf(key, "%s works at the same time as %s, which holds the weights; remove its weights_from and colocate", model.Name, stage.Uses)
	}
}

func (c *flowCompiler) checkUsed(key string, used *Model) {
	switch {
	case used.Actor.Method(spec.Respond) == nil:
		c.errorf(key, "%s (the actor %s) has no method %s, by which a model answers agents; use hf.Policy, vllm, sglang or tiny-lm", used.Name, used.Actor.Name, spec.Respond)
	case used.Trains:
		c.errorf(key, "%s trains, so it cannot answer agents; use a model with `weights_from: %[1]s`", used.Name)
	case used.Collective || used.Ranks > 1:
		c.errorf(key, "each request goes to one process, so %s can neither be collective nor have ranks; give it replicas", used.Name)
	}
}

func (c *flowCompiler) limit(stage origin, arg string, limit int32) int32 {
	if given, ok := stage.Args[arg]; ok {
		encoded, _ := json.Marshal(given) // Parse admits only what JSON can hold
		if json.Unmarshal(encoded, &limit) != nil || limit < 1 {
			c.errorf(stage.key+".args."+arg, "%s is %.40s; it must be a whole number from 1 to %d", arg, encoded, math.MaxInt32)
		}
	}
	return limit
}

// checkSequences follows connect. An actor that was written for single responses can still take episodes that are no more than that.
func (c *flowCompiler) checkSequences() {
	for from, stage := range c.Stages {
		for _, reader := range c.Stages {
			reads := func(stored string) bool {
				return slices.ContainsFunc(reader.Inputs, func(e Edge) bool { return e.From == from && e.Stored == stored })
			}
			if stage.Uses == nil || !reads("response_tokens") || strings.HasPrefix(reader.Model, "_") {
				continue
			}
			perToken := slices.ContainsFunc(reader.Method.Outputs, func(output spec.Column) bool { return output.Kind == batching.Ragged })
			if (reader.Method.Mutates || perToken || reads("prompt_tokens")) && !reads(spec.SequenceLengths) {
				stage.Uses.OneSequenceFor = reader.Name
			}
			if reader.Method.Mutates && !slices.ContainsFunc(reader.Inputs, func(e Edge) bool { return e.Name == "loss_mask" || e.Stored == "loss_mask" }) {
				stage.Uses.NoMaskFor = reader.Name
			}
		}
	}
}

// emptyRecord returns what an episode that is given up has for a recorded column.
func emptyRecord(column spec.Column) any {
	switch column.Kind {
	case batching.String:
		return ""
	case batching.Dense:
		return false
	}
	return []any{}
}
