package openai

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/callboard/callboard/actor"
)

// servedName stands for the model in requests, wherever its folder is on a worker.
const servedName = "callboard"

// Preset is an engine whose command line and endpoints are known.
type Preset struct {
	Model
	// These four are as for the Hugging Face actors.
	Revision        string
	TrustRemoteCode bool
	ChatTemplate    string
	DType           string `json:"dtype"`
	// Command runs the engine's program, and Flags follow the preset's own.
	Command, Flags []string
	// ScratchDir is for an engine that cannot see this process's files, as in a container. It gets copies of new weights.
	ScratchDir string

	engine    engine
	folder    *folder
	tokenizer *tokenizer
	// started is what the server was started for, and maxTokens the longest row that it takes.
	started   base
	maxTokens int
	// adapter is the name of the one that is loaded.
	adapter string
	asleep  []actor.Part
}

// base is a model, and the rank of the LoRA adapters that are to go on it, or 0.
type base struct {
	model, revision string
	adapterRank     int
}

// engine is all in which the presets differ.
type engine interface {
	// launch returns the engine's own part of its command line and environment.
	launch(process actor.Process, model base, key string) (launch, error)
	// sharedMemory is the part of its share of a GPU that it may fill, where another model has one too.
	sharedMemory() float64
	reload(ctx context.Context, dir string) error
	// replaceAdapter also has later requests use the new one. The old one's name may be empty.
	replaceAdapter(ctx context.Context, old, name, dir string) error
	// release is told which parts are asleep already, and resume is given only such parts.
	release(ctx context.Context, parts, asleep []actor.Part) error
	resume(ctx context.Context, parts []actor.Part) error
}

func (p *Preset) setDefaultsFor(program string, e engine) {
	p.SetDefaults()
	// The server is this replica's alone, and batches what it is given. A request may wait long in its queue.
	p.MaxRequests, p.RequestTimeout, p.Command, p.DType, p.engine = 256, noTimeout, []string{program}, "auto", e
}

// Validate refuses a config that starts nothing.
func (p *Preset) Validate() error {
	switch _, keyed := p.flag("--api-key", "--admin-api-key"); {
	case keyed:
		return errors.New("flags have a key, where the preset gives its engine a random one; remove it")
	case p.ChatTemplate != "" && p.hasOwnTokenizer():
		return errors.New("flags give the engine a tokenizer or a template of its own, so chat_template would not be used; remove one of them")
	case len(p.Command) == 0:
		return errors.New("command is empty; give the program to run, or remove the key")
	case !slices.Contains([]string{"auto", "bfloat16", "float32"}, p.DType):
		return fmt.Errorf("dtype is %q; choose auto, bfloat16 or float32", p.DType)
	}
	return p.Model.Validate()
}

// flag returns the value of the last of these among the user's flags, and whether there is one.
func (p *Preset) flag(names ...string) (value string, given bool) {
	for i, arg := range p.Flags {
		if name, rest, joined := strings.Cut(arg, "="); slices.Contains(names, strings.ReplaceAll(name, "_", "-")) {
			if value, given = rest, true; !joined && i+1 < len(p.Flags) {
				value = p.Flags[i+1]
			}
		}
	}
	return value, given
}

// Setup starts the server, and meanwhile the tokenizer.
func (p *Preset) Setup(ctx context.Context) (err error) {
	if err := requireOneRank(ctx); err != nil {
		return err
	}
	if p.folder, err = newFolder(p.ScratchDir); err != nil {
		return err
	}
	p.forTraining, p.tokenizer = true, p.newTokenizer(ctx)
	loaded, serverUp := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(loaded)
		p.loadTokenizer(ctx, serverUp)
	}()
	if err = p.start(ctx, base{p.Name, p.Revision, actor.CurrentProcess(ctx).AdapterRank}); err != nil {
		p.tokenizer.close()
	}
	close(serverUp)
	if <-loaded; err != nil {
		p.folder.remove()
	} else if p.ChatTemplate != "" && p.tokenizer.absence != nil {
		err = errors.Join(p.tokenizer.absence, p.Close(ctx))
	}
	return err
}

// Close stops both.
func (p *Preset) Close(ctx context.Context) error {
	defer p.folder.remove()
	p.tokenizer.close()
	return p.Model.Close(ctx)
}

func (p *Preset) start(ctx context.Context, model base) error {
	process, key := actor.CurrentProcess(ctx), rand.Text()
	p.started, p.served, p.adapter = model, servedName, ""
	l, err := p.engine.launch(process, model, key)
	if err != nil {
		return err
	}
	shared := []string{"--served-model-name", servedName, "--host", hostField, "--port", portField, "--tensor-parallel-size", strconv.Itoa(max(len(process.GPUs), 1))}
	// An engine would follow the files, and take float16 where the trainer computes in another type.
	if p.DType != "auto" || process.ImportsWeights {
		shared = append(shared, "--dtype", p.dtype(len(process.GPUs) > 0 && !process.SimulatedGPUs))
	}
	if model.revision != "" {
		shared = append(shared, "--revision", model.revision)
	}
	if p.TrustRemoteCode {
		shared = append(shared, "--trust-remote-code")
	}
	l.command, l.readyPath, l.key, l.folder = slices.Concat(p.Command, l.command, shared, p.Flags), "/health", key, p.folder
	if err := p.serve(ctx, l); err != nil {
		return err
	}
	var served struct {
		Data []struct {
			MaxModelLen int `json:"max_model_len"`
		}
	}
	if p.client.send(ctx, http.MethodGet, p.client.api+"/models", nil, &served) == nil && len(served.Data) > 0 {
		p.maxTokens = max(served.Data[0].MaxModelLen-l.reservedTokens, 0)
	}
	return nil
}

func (p *Preset) dtype(onGPU bool) string {
	switch {
	case p.DType != "auto":
		return p.DType
	case onGPU:
		return "bfloat16"
	}
	return "float32"
}

// memoryFraction returns how much of each GPU the engine may fill, or 0 if it has them to itself. A colocated
// model keeps its CUDA context and NCCL's buffers there, and most of that comes after the engine has taken its measure.
func (p *Preset) memoryFraction(process actor.Process) float64 {
	if share := cmp.Or(process.GPUShare, 1); len(process.GPUs) > 0 && (process.Colocated || share < 1) {
		return share * p.engine.sharedMemory()
	}
	return 0
}

// getsWholeWeights reports whether an import restores all that an offload discards.
func (p *Preset) getsWholeWeights(process actor.Process) bool {
	return (process.ImportsWeights || p.imported) && p.started.adapterRank == 0
}

// Offload frees the parts' memory on the GPUs.
func (p *Preset) Offload(ctx context.Context, parts []actor.Part) error {
	leaving := slices.DeleteFunc(slices.Clone(parts), func(part actor.Part) bool { return part == actor.Optimizer || slices.Contains(p.asleep, part) })
	if len(leaving) == 0 {
		return nil
	}
	err := p.engine.release(ctx, leaving, p.asleep)
	p.asleep = append(p.asleep, leaving...)
	return err
}

// Onload takes it back.
func (p *Preset) Onload(ctx context.Context, parts []actor.Part) error {
	waking := slices.DeleteFunc(slices.Clone(parts), func(part actor.Part) bool { return !slices.Contains(p.asleep, part) })
	if len(waking) == 0 {
		return nil
	}
	p.asleep = slices.DeleteFunc(p.asleep, func(part actor.Part) bool { return slices.Contains(waking, part) })
	return p.engine.resume(ctx, waking)
}

// memoryTags returns the names that both engines have for these parts.
func memoryTags(parts []actor.Part) (tags []string) {
	for _, part := range parts {
		tags = append(tags, map[actor.Part]string{actor.Weights: "weights", actor.Cache: "kv_cache"}[part])
	}
	return tags
}
