package openai

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"net/url"
	"slices"
	"strconv"

	"github.com/callboard/callboard/actor"
)

// Preset is the config of an engine whose command line and endpoints are known.
type Preset struct {
	Model
	// Command runs the engine's program, and Flags follow the preset's own.
	Command, Flags []string
	// ScratchDir holds new weights while the engine reads them.
	ScratchDir string
}

func (p *Preset) setDefaultsFor(program string) {
	p.SetDefaults()
	// The server is this replica's alone, and batches what it is given.
	p.MaxRequests, p.Command = 256, []string{program}
}

// Validate refuses a config that starts nothing.
func (p *Preset) Validate() error {
	if len(p.Command) == 0 {
		return errors.New("command is empty; give the program to run, or remove the key")
	}
	return p.Model.Validate()
}

func (p *Preset) start(ctx context.Context, flags, env []string, keyEnv string) error {
	if err := requireOneRank(ctx); err != nil {
		return err
	}
	p.forTraining = true
	shared := []string{
		"--served-model-name", servedName, "--host", hostField, "--port", portField,
		"--tensor-parallel-size", strconv.Itoa(max(len(actor.CurrentProcess(ctx).GPUs), 1)),
	}
	p.Name = servedName
	key := rand.Text() // in the environment, where other users cannot read it
	return p.serve(ctx, launch{command: slices.Concat(p.Command, flags, shared, p.Flags), env: append(env, keyEnv+"="+key), readyPath: "/health", key: key})
}

// servedName stands for the model in requests, wherever its folder is on a worker.
const servedName = "callboard"

// memoryTags returns the names that both engines have for these parts. They have no optimizer.
func memoryTags(parts []actor.Part) (tags []string) {
	if slices.Contains(parts, actor.Weights) {
		tags = append(tags, "weights")
	}
	if slices.Contains(parts, actor.Cache) {
		tags = append(tags, "kv_cache")
	}
	return tags
}

// VLLM runs a vLLM server. It follows the source of vLLM 0.35.0, and has not run on a GPU.
//
//callboard:actor name=vllm concurrency=8
type VLLM struct {
	Preset

	asleep []actor.Part
}

// SetDefaults finds the program on the PATH.
func (v *VLLM) SetDefaults() { v.setDefaultsFor("vllm") }

// Setup starts the server.
func (v *VLLM) Setup(ctx context.Context) error {
	v.cutsLogProbs, v.adapt = true, func(fields map[string]any) {
		fields["skip_special_tokens"], fields["spaces_between_special_tokens"] = false, false
		if fields["tools"] != nil {
			fields["tool_choice"] = "none" // the model sees the tools all the same, and its calls stay in the text
		}
	}
	// Only the development mode has the endpoints for sleeping and reloading.
	env := []string{"VLLM_SERVER_DEV_MODE=1", "VLLM_HOST_IP=" + loopback}
	if actor.CurrentProcess(ctx).Deterministic {
		env = append(env, "VLLM_BATCH_INVARIANT=1")
	}
	// A trainer needs the log-probabilities after temperature, and no sampling settings but the stage's.
	return v.start(ctx, []string{"serve", v.Name, "--enable-sleep-mode", "--logprobs-mode", "processed_logprobs", "--generation-config", "vllm"}, env, "VLLM_API_KEY")
}

// ImportWeights reloads the model, and forgets what the old weights have computed.
func (v *VLLM) ImportWeights(ctx context.Context, buckets iter.Seq[[]actor.Weight]) error {
	v.imported = true
	return withCheckpoint(v.ScratchDir, buckets, func(dir string) error {
		err := v.control(ctx, "/collective_rpc", map[string]any{"method": "reload_weights", "kwargs": map[string]string{"weights_path": dir}})
		if err != nil {
			return err
		}
		return v.control(ctx, "/reset_prefix_cache", nil)
	})
}

// Offload puts the engine to sleep. It sleeps only as a whole, so the parts that stay are woken again.
func (v *VLLM) Offload(ctx context.Context, parts []actor.Part) error {
	away := slices.Concat(v.asleep, parts)
	if len(memoryTags(away)) == len(memoryTags(v.asleep)) {
		return nil
	}
	level := "1" // keeps the weights in the host's memory
	if v.imported && slices.Contains(away, actor.Weights) {
		level = "2" // discards them
	}
	if err := v.control(ctx, "/sleep?level="+level, nil); err != nil {
		return err
	}
	v.asleep = []actor.Part{actor.Weights, actor.Cache}
	return v.Onload(ctx, slices.DeleteFunc(slices.Clone(v.asleep), func(part actor.Part) bool { return slices.Contains(away, part) }))
}

// Onload wakes the parts that sleep. Given the tag of one that does not, vLLM would wake none.
func (v *VLLM) Onload(ctx context.Context, parts []actor.Part) error {
	waking := slices.DeleteFunc(slices.Clone(parts), func(part actor.Part) bool { return !slices.Contains(v.asleep, part) })
	if len(waking) == 0 {
		return nil
	}
	if err := v.control(ctx, "/wake_up?"+url.Values{"tags": memoryTags(waking)}.Encode(), nil); err != nil {
		return err
	}
	v.asleep = slices.DeleteFunc(v.asleep, func(part actor.Part) bool { return slices.Contains(waking, part) })
	return nil
}

// SGLang runs an SGLang server. It follows the source of SGLang 1.0.1, and has not run on a GPU.
//
//callboard:actor name=sglang concurrency=8
type SGLang struct{ Preset }

// SetDefaults finds the program on the PATH.
func (s *SGLang) SetDefaults() { s.setDefaultsFor("sglang") }

// Setup starts the server.
func (s *SGLang) Setup(ctx context.Context) error {
	s.adapt = func(fields map[string]any) { fields["skip_special_tokens"] = false }
	// Without the backup, a model that imports no weights would lose its own on offload.
	flags := []string{"serve", "--model-path", s.Name, "--enable-memory-saver", "--enable-weights-cpu-backup", "--sampling-defaults", "openai"}
	if actor.CurrentProcess(ctx).Deterministic {
		flags = append(flags, "--enable-deterministic-inference")
	}
	return s.start(ctx, flags, nil, "SGLANG_ADMIN_API_KEY")
}

// ImportWeights reloads the model, and forgets what the old weights have computed.
func (s *SGLang) ImportWeights(ctx context.Context, buckets iter.Seq[[]actor.Weight]) error {
	s.imported = true
	return withCheckpoint(s.ScratchDir, buckets, func(dir string) error {
		return s.control(ctx, "/update_weights_from_disk", map[string]any{"model_path": dir, "flush_cache": true})
	})
}

// Offload releases the parts' memory.
func (s *SGLang) Offload(ctx context.Context, parts []actor.Part) error {
	return s.occupy(ctx, "/release_memory_occupation", parts)
}

// Onload takes it back.
func (s *SGLang) Onload(ctx context.Context, parts []actor.Part) error {
	return s.occupy(ctx, "/resume_memory_occupation", parts)
}

func (s *SGLang) occupy(ctx context.Context, path string, parts []actor.Part) error {
	tags := memoryTags(parts)
	if len(tags) == 0 {
		return nil // to SGLang, no tags would mean all
	}
	return s.control(ctx, path, map[string]any{"tags": tags})
}
