// Package callctx carries what an actor may know about a call in its context.
// The real host and actortest both fill it.
package callctx

import (
	"context"
	"net"

	"go.uber.org/zap"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/metricsreduce"
)

// Call is one invocation of a method or hook.
type Call struct {
	Identity   *wire.Identity
	Invocation *wire.Invocation
	Rows       batching.Rows
	Metrics    *metricsreduce.Set
	Logger     *zap.Logger
	Host       Host
	Notes      *Notes
}

// Host is what a call can ask of the process that runs it.
type Host interface {
	// Exchange contributes to the group's next all-reduce, or all-gather if sum is empty.
	Exchange(ctx context.Context, sum batching.DType, data []byte) ([][]byte, error)
	// Retain keeps the call's inputs leased until release is called.
	Retain() (release func())
	// Place returns memory in the store for an output of so many rows and bytes, or nil if the heap will do as well.
	Place(ctx context.Context, rows, size int) ([]byte, error)
	LeasePort(ctx context.Context) (int, error)
	// These three reach the cluster through the worker, which keeps the token to itself.
	Heads(ctx context.Context) ([]string, error)
	Dial(ctx context.Context, address string) (net.Conn, error)
	DialSession(ctx context.Context, address string) (net.Conn, error)
}

type key struct{}

// With returns a context that carries call.
func With(ctx context.Context, call *Call) context.Context {
	return context.WithValue(ctx, key{}, call)
}

// NotesFrom returns the notes of the context's call, or nil without one.
func NotesFrom(ctx context.Context) *Notes {
	if call, ok := ctx.Value(key{}).(*Call); ok {
		return call.Notes
	}
	return nil
}

// From returns the context's call. It panics without one, as that is always a programming error.
func From(ctx context.Context) *Call {
	call, ok := ctx.Value(key{}).(*Call)
	if !ok {
		panic("this context does not come from an actor's call; in a test, use actortest.Context")
	}
	return call
}
