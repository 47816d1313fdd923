package actor

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"go.uber.org/zap"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/callctx"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/metricsreduce"
)

// Process says which actor this process is.
type Process struct {
	Run, Model        string
	Replica, Replicas int
	// All ranks of a replica get the same rows, and its rank 0 answers.
	RankInReplica, RanksPerReplica int
	// Rank and WorldSize span the whole model if it is collective, and else the replica.
	Rank, WorldSize int
	// GPUs are the indices on this node of the GPUs that the process was given.
	GPUs          []int
	SimulatedGPUs bool
	// GPUShare is the part of each GPU that it has asked for, and Colocated says that it takes turns on them.
	GPUShare  float64
	Colocated bool
	// ImportsWeights says that the model has `weights_from`. AdapterRank is above 0 if they are to come as a LoRA adapter.
	ImportsWeights bool
	AdapterRank    int
	// Threads is how many compute threads the process should use.
	Threads int
	// Trains is the model's `trains` key, and Deterministic the pipeline's.
	Trains, Deterministic bool
}

// CurrentProcess returns which actor this process is.
func CurrentProcess(ctx context.Context) Process {
	id := callctx.From(ctx).Identity
	return Process{
		Run: id.Run, Model: id.Model, Replica: int(id.Replica), Replicas: int(id.Replicas),
		RankInReplica: int(id.RankInReplica), RanksPerReplica: int(id.RanksPerReplica),
		Rank: int(id.Rank), WorldSize: int(id.WorldSize),
		GPUs: wire.Ints(id.Gpus), SimulatedGPUs: id.SimulatedGpus, Threads: int(id.Threads),
		Trains: id.Trains, Deterministic: id.Deterministic,
		GPUShare: id.GpuShare, Colocated: id.Colocated, ImportsWeights: id.ImportsWeights, AdapterRank: int(id.AdapterRank),
	}
}

// Call says where in a run a call stands.
type Call struct {
	// Step counts from 1, and is 0 during set-up. TotalSteps is the same after a restart or a resume,
	// unless that changes the run's length. Refills may use the data up in fewer.
	Step, TotalSteps int
	// Iteration counts the repeats of a stage within a step, from 0.
	Iteration  int
	Evaluating bool
	// WeightVersion is the number of steps trained into the weights in use.
	WeightVersion int
	Rows          batching.Rows
	// Filler means that this replica of a collective model has no rows of its
	// own, and was lent one to keep in step. Its outputs and metrics are dropped.
	Filler bool
}

// Current returns the call that ctx belongs to.
func Current(ctx context.Context) Call {
	call := callctx.From(ctx)
	in := call.Invocation
	return Call{
		Step: int(in.Step), TotalSteps: int(in.TotalSteps), Iteration: int(in.Iteration), Evaluating: in.Evaluating,
		WeightVersion: int(in.WeightVersion), Rows: call.Rows, Filler: in.Filler,
	}
}

// Logger writes to the actor's log, as do standard output and standard error.
func Logger(ctx context.Context) *zap.Logger { return callctx.From(ctx).Logger }

// Metrics collects the call's metrics. They are merged over the model's
// replicas, from rank 0 of each, and reported as MODEL/NAME.
func Metrics(ctx context.Context) *metricsreduce.Set { return callctx.From(ctx).Metrics }

const (
	rowStream = iota
	sharedStream
	rankStream
	miniBatchStream
)

// RowRNG returns the random stream of the input's row-th row. It depends on
// the run's seed, the step, the stage and the row's id, and on nothing else.
// Each call starts the stream anew, as do [SharedRNG] and [RankRNG].
func RowRNG(ctx context.Context, row int) *rand.Rand {
	call := callctx.From(ctx)
	return stream(call, rowStream, uint64(call.Rows.IDs[row]))
}

// SharedRNG returns a stream that is the same in every process that has this
// call. During set-up it is the same for all models, so they can start from equal weights.
func SharedRNG(ctx context.Context) *rand.Rand { return stream(callctx.From(ctx), sharedStream, 0) }

// RankRNG returns a stream that differs by [Process.Rank].
func RankRNG(ctx context.Context) *rand.Rand {
	call := callctx.From(ctx)
	return stream(call, rankStream, uint64(call.Identity.Rank))
}

func stream(call *callctx.Call, kind, n uint64) *rand.Rand {
	root := seed.Mix(call.Invocation.Seed, kind, n)
	return rand.New(rand.NewPCG(root, seed.Mix(root, 0)))
}

// Drop leaves the input's row-th row, which the method cannot take, out of the step, and
// its group with it. The outputs still need a value for it. The reason should say what to
// change. Unless a pipeline has called a method marked `drops`, it fails the call instead.
func Drop(ctx context.Context, row int, reason string) { callctx.From(ctx).Notes.Drop(row, reason) }

// Retain keeps the call's inputs valid after it returns, until release is
// called or the process ends. They count against the store's budget meanwhile.
func Retain(ctx context.Context) (release func()) { return callctx.From(ctx).Host.Retain() }

// LeasePort returns a free TCP port that the worker gives to nobody else while this process lives.
func LeasePort(ctx context.Context) (int, error) { return callctx.From(ctx).Host.LeasePort(ctx) }

// Locate returns where a file that the pipeline names is on this worker: the
// copy shipped with the pipeline if there is one, else the original if the
// worker sees it, else path itself.
func Locate(ctx context.Context, path string) string {
	root := callctx.From(ctx).Identity.ShippedRoot
	if filepath.IsAbs(path) || root == "" || files.Exists(path) {
		return files.Locate(root, path)
	}
	// The working folder is a copy, and only what is in it was shipped.
	copied, _ := os.Getwd()
	root, _ = filepath.EvalSymlinks(root)
	copied, _ = filepath.EvalSymlinks(copied)
	if dir, ok := strings.CutPrefix(copied, root); ok && files.Exists(filepath.Join(dir, path)) {
		return filepath.Join(dir, path)
	}
	return path
}

// Invalid marks an error as a mistake in the config or the data. The run then
// ends without a retry, and its command exits with code 2.
func Invalid(err error) error {
	return wire.AsFailure(err, wire.Invalid).Err()
}
