// Package actortest tests an actor in the test's own process, without a cluster.
//
// Call a method directly with a [Context], run the ranks of a collective with
// [Group], or go through the generated dispatcher with [Build] and [Call].
package actortest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"slices"

	"github.com/sourcegraph/conc/pool"
	"go.uber.org/zap"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/dispatch"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/callctx"
	"github.com/callboard/callboard/internal/base/exchange"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/metricsreduce"
)

// Options says what the actor finds in its context. The zero value is a lone
// process with no rows.
type Options struct {
	// Call is what [actor.Current] returns. See [batching.NumberedRows] for its rows.
	Call   actor.Call
	Seed   uint64
	Trains bool
	// RanksPerReplica makes one replica of each so many ranks in a [Group]. Give all ranks the same.
	RanksPerReplica int
	// BaseURL and APIKey are what [actor.Endpoint] returns, such as an httptest server's.
	BaseURL, APIKey string
	// Logger discards by default.
	Logger *zap.Logger
}

// Context returns a context for calling a method or hook directly. Read the
// call's metrics from it afterwards with [actor.Metrics].
func Context(ctx context.Context, options Options) context.Context {
	return withRank(ctx, options, &rank{world: 1})
}

// Group runs one rank of a collective model for each of options, all at once,
// with a working all-reduce and barrier. The first error cancels the others.
func Group(ctx context.Context, options []Options, run func(ctx context.Context, rank int) error) error {
	var table exchange.Table
	whole, leave := context.WithCancel(context.Background())
	defer leave()
	ranks := pool.New().WithContext(ctx).WithCancelOnError().WithFirstError()
	for i := range options {
		ranks.Go(func(ctx context.Context) error {
			err := run(withRank(ctx, options[i], &rank{table: &table, whole: whole, index: i, world: len(options)}), i)
			if err == nil {
				leave()
			}
			return err
		})
	}
	return ranks.Wait()
}

func withRank(ctx context.Context, options Options, r *rank) context.Context {
	call, ranks := options.Call, max(options.RanksPerReplica, 1)
	return callctx.With(ctx, &callctx.Call{
		Identity: &wire.Identity{
			Run: "test", Model: "test", Replica: int32(r.index / ranks), Replicas: int32(max(r.world/ranks, 1)),
			RankInReplica: int32(r.index % ranks), RanksPerReplica: int32(ranks),
			Rank: int32(r.index), WorldSize: int32(r.world), Threads: 1, Trains: options.Trains,
		},
		Invocation: &wire.Invocation{
			Step: int64(call.Step), TotalSteps: int64(call.TotalSteps), Iteration: int64(call.Iteration), Evaluating: call.Evaluating,
			WeightVersion: int64(call.WeightVersion), Filler: call.Filler, Seed: options.Seed,
			Endpoint: &wire.Endpoint{BaseUrl: options.BaseURL, ApiKey: options.APIKey},
		},
		Rows: call.Rows, Metrics: new(metricsreduce.Set), Logger: cmp.Or(options.Logger, zap.NewNop()), Host: r, Notes: new(callctx.Notes),
	})
}

// Build makes an actor from a model's config as a worker would, and sets it up.
func Build[T any](ctx context.Context, config map[string]any) (*T, error) {
	registered, err := dispatch.Of(new(T))
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	self, err := registered.Build(encoded)
	if err != nil {
		return nil, err
	}
	if starter, ok := self.(actor.Starter); ok {
		err = starter.Setup(ctx)
	}
	return self.(*T), err
}

// Call runs a method by its name in a pipeline, such as "log_probs", on a
// batch and a stage's args. The context's rows are replaced by the batch's.
// A row that the method drops is an error, as it is for a driver.
func Call(ctx context.Context, self any, method string, input *batching.Batch, args map[string]any) (*batching.Batch, error) {
	registered, err := dispatch.Of(self)
	if err != nil {
		return nil, err
	}
	target, err := registered.Method(method)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(args)
	if err != nil {
		return nil, err
	}
	call := dispatch.Call{Input: input}
	if call.Args, err = target.ParseArgs(encoded); err != nil {
		return nil, err
	}
	withRows := *callctx.From(ctx)
	withRows.Notes = new(callctx.Notes)
	if input != nil {
		withRows.Rows = input.Rows()
	}
	output, err := target.Run(callctx.With(ctx, &withRows), self, &call)
	if dropped := withRows.Notes.Dropped(); err == nil && dropped != nil {
		return nil, actor.Invalid(errors.New(dropped.Reason))
	}
	return output, err
}

// rank stands in for the worker.
type rank struct {
	table *exchange.Table
	// whole ends when a rank has returned, after which no further exchange can complete.
	whole        context.Context
	index, world int
	sequence     uint32
}

var (
	errNoCluster    = errors.New("actortest has no cluster; use cluster/local to test actors that call actors")
	errRankReturned = errors.New("another rank returned without making it; all must make the same ones")
)

func (r *rank) Exchange(ctx context.Context, sum batching.DType, data []byte) ([][]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.whole, func() { cancel(errRankReturned) })()
	r.sequence++
	return r.table.Join(ctx, exchange.Key{Sequence: r.sequence - 1}, r.index, r.world, sum, data)
}

func (*rank) Retain() func() { return func() {} }

// Place returns all bits set, which is NaN or -1, so that a test notices an element that was left as it was.
func (*rank) Place(_ context.Context, _, size int) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	return batching.FromScalars(slices.Repeat([]int64{-1}, (size+7)/8)).Data()[:size], nil
}

func (*rank) LeasePort(ctx context.Context) (int, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}

func (*rank) Heads(context.Context) ([]string, error)        { return nil, errNoCluster }
func (*rank) Dial(context.Context, string) (net.Conn, error) { return nil, errNoCluster }

func (*rank) DialSession(context.Context, string) (net.Conn, error) { return nil, errNoCluster }
