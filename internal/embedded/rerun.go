package embedded

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/program"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/controller"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/runfolder"
	"github.com/callboard/callboard/internal/worker"
)

// noLimit stands in for start_timeout, where somebody is watching.
const noLimit = 1000 * time.Hour

// Rerun is one call of a run, to be made again with no head. Each model that it takes is one process, whose output is this program's.
type Rerun struct {
	Plan *planner.Plan
	// Saved has the weights. Without a name, models keep those that they start with.
	Saved runfolder.Saved
	Call  *rpc.Call
	Input []byte
	// Env is for all actors, and Notes gets what differs from the run.
	Env   map[string]string
	Notes io.Writer

	worker   *worker.Worker
	requests uint64
	started  []*rpc.ActorID
}

// Do makes the call, and hands each frame of its output to use. If ctx ends first, the error has the actors' stacks.
func (r *Rerun) Do(ctx context.Context, use func(*batching.Batch) error) error {
	dir, err := os.MkdirTemp("", "callboard-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	credentials, err := transport.FromToken(transport.NewToken())
	if err == nil {
		r.worker, err = worker.Start(worker.Config{Listen: loopback, DataDir: dir, Foreground: true, Credentials: credentials, Logger: program.NewLogger(os.Stderr, zapcore.ErrorLevel)})
	}
	if err != nil {
		return err
	}
	defer r.worker.Close()
	result, err := r.call(ctx)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
		for _, actor := range r.started {
			if reply, _ := r.do(context.WithoutCancel(ctx), &rpc.Request{Order: &rpc.Request_Stacks{Stacks: actor}}); reply.GetStacks() != "" {
				err = fmt.Errorf("%w\n--- %s ---\n%s", err, actor.Model, reply.GetStacks())
			}
		}
	}
	for _, output := range result.GetFrames() {
		err = errors.Join(err, r.worker.Read(output.Frame, use))
	}
	return err
}

func (r *Rerun) do(ctx context.Context, request *rpc.Request) (*rpc.Reply, error) {
	r.requests++
	request.Id, request.Run, request.Term = r.requests, "debug", 1
	return r.worker.Do(ctx, request)
}

func (r *Rerun) send(ctx context.Context, call *rpc.Call) (*rpc.Result, error) {
	call.KeepUntil = r.Plan.Steps + 1
	reply, err := r.do(ctx, &rpc.Request{Order: &rpc.Request_Call{Call: call}})
	return reply.GetResult(), err
}

func (r *Rerun) call(ctx context.Context) (_ *rpc.Result, err error) {
	call := r.Call
	if _, err = r.do(ctx, &rpc.Request{Order: &rpc.Request_Fence{Fence: &rpc.Fence{}}}); err != nil {
		return nil, err
	}
	if uses := call.Uses; uses != nil {
		uses.Node, uses.Weights = r.worker.Address(), nil
		if uses.Actor, err = r.ready(ctx, uses.Actor.GetModel()); err != nil {
			return nil, err
		}
	}
	if call.Actor, err = r.ready(ctx, call.Actor.Model); err != nil {
		return nil, err
	}
	input, err := r.worker.Put(r.Input)
	if err != nil {
		return nil, err
	}
	call.Invocation.Frames = []*wire.Frame{input}
	return r.send(ctx, call)
}

// ready starts a model, and gives it the weights that it takes.
func (r *Rerun) ready(ctx context.Context, name string) (*rpc.ActorID, error) {
	model := r.Plan.Model(name)
	if model == nil {
		return nil, fmt.Errorf("the run's plan no longer has the model %q", name)
	}
	actor, err := r.start(ctx, model)
	if err != nil || model.WeightsFrom == "" {
		return actor, err
	}
	if model.OwnChannel {
		fmt.Fprintf(r.Notes, "%s keeps its first weights, since it takes others by a channel of its own\n", name)
		return actor, nil
	}
	trainer, err := r.start(ctx, r.Plan.Model(model.WeightsFrom))
	if err != nil {
		return nil, err
	}
	step := r.Saved.Step
	exported, err := r.send(ctx, &rpc.Call{
		Id: &rpc.CallID{Stage: "export"}, Actor: trainer, Plain: r.Plan.ReadAsFiles(trainer.Model),
		Invocation: &wire.Invocation{Operation: wire.Operation_OPERATION_EXPORT_WEIGHTS, Step: step, WeightVersion: step},
	})
	if err != nil {
		return nil, err
	}
	importing := &wire.Invocation{Operation: wire.Operation_OPERATION_IMPORT_WEIGHTS, Step: step, WeightVersion: step}
	for _, stored := range exported.Frames {
		importing.Frames = append(importing.Frames, stored.Frame)
	}
	_, err = r.send(ctx, &rpc.Call{Id: &rpc.CallID{Stage: "import"}, Actor: actor, Weights: &rpc.WeightVersion{Model: trainer.Model, Step: step}, Invocation: importing})
	return actor, err
}

func (r *Rerun) start(ctx context.Context, model *planner.Model) (*rpc.ActorID, error) {
	id := controller.PlannedIdentity(r.Plan, model)
	id.Run, id.Replicas, id.RanksPerReplica, id.Colocated, id.Threads = "debug", 1, 1, false, int32(runtime.NumCPU())
	if gpus := r.worker.GPUs(); gpus > 0 && model.Resources.GPUs > 0 {
		id.Gpus, id.GpuShare = []int32{int32(len(r.started) % gpus)}, 1
	}
	start := &rpc.Start{
		Actor: &rpc.ActorID{Model: model.Name}, Identity: id, Seed: r.Plan.Seed, TotalSteps: r.Plan.Steps, Peers: []string{r.worker.Address()},
		Program: controller.Program(model, &rpc.Workspace{Key: "debug", Dir: r.Plan.Dir}), TimeoutMs: noLimit.Milliseconds(),
	}
	start.Program.Env = map[string]string{}
	maps.Copy(start.Program.Env, model.Env)
	maps.Copy(start.Program.Env, r.Env)
	switch saved, ok := r.Saved.Models[model.Name]; {
	case !model.Trains:
	case ok && (saved.Replicas*saved.Ranks == 1 || model.Actor.LoadsAnyLayout):
		fmt.Fprintf(r.Notes, "%s loads its weights of step %d\n", model.Name, r.Saved.Step)
		start.Load = &wire.Checkpoint{Dir: runfolder.ModelDir(r.Saved.Out, r.Saved.Name, model.Name), Step: r.Saved.Step, Replicas: int32(saved.Replicas), RanksPerReplica: int32(saved.Ranks)}
	default:
		fmt.Fprintf(r.Notes, "%s has its first weights, for want of a checkpoint that one process can load\n", model.Name)
	}
	r.started = append(r.started, start.Actor)
	_, err := r.do(ctx, &rpc.Request{Order: &rpc.Request_Start{Start: start}})
	return start.Actor, err
}
