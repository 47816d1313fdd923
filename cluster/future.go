package cluster

import (
	"context"
	"errors"
	"reflect"
	"runtime"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/metricsreduce"
)

// Future is a call that may not be done yet. If it returns a batch, it is also
// an [Input]. Its result stays on the workers until it is released or unreachable.
type Future[T any] struct {
	call   *methodCall
	decode func(context.Context, []*part) (T, error)
}

func newFuture[T any](call *methodCall, decode func(context.Context, []*part) (T, error)) *Future[T] {
	f := &Future[T]{call: call, decode: decode}
	if call.method != nil && call.method.Returns != spec.Values {
		runtime.AddCleanup(f, (*methodCall).release, call)
	}
	return f
}

// Done is closed once the call has succeeded or failed.
func (f *Future[T]) Done() <-chan struct{} {
	f.call.attend(false)
	return f.call.done
}

// Wait waits for the call, without fetching its result. If ctx ends first, the call goes on.
func (f *Future[T]) Wait(ctx context.Context) error {
	f.call.attend(ctx.Err() == nil)
	select {
	case <-f.call.done:
	case <-ctx.Done():
		if !isClosed(f.call.done) {
			return ctx.Err()
		}
	}
	if failure, ok := errors.AsType[*ActorError](f.call.err); ok && failure.loss != nil {
		failure.loss.noteSeen()
	}
	return f.call.err
}

// Get waits for the result and fetches it. Rows come in the order of the input.
// Of a plain value that several replicas have returned, it is the first replica's.
func (f *Future[T]) Get(ctx context.Context) (value T, err error) {
	err = f.withParts(ctx, func(parts []*part) (err error) {
		if f.call.method != nil && f.call.method.Takes == spec.Values {
			parts = parts[:1]
		}
		value, err = f.decode(ctx, parts)
		return err
	})
	return value, err
}

// Each is [Future.Get] with the result of each replica that had work kept apart.
func (f *Future[T]) Each(ctx context.Context) (values []T, err error) {
	err = f.withParts(ctx, func(parts []*part) error {
		for i := range parts {
			value, err := f.decode(ctx, parts[i:i+1])
			if err != nil {
				return err
			}
			values = append(values, value)
		}
		return nil
	})
	return values, err
}

// Metrics waits for the call, and returns what its actors recorded, reduced over the replicas.
func (f *Future[T]) Metrics(ctx context.Context) (map[string]float64, error) {
	if err := f.Wait(ctx); err != nil {
		return nil, err
	}
	var merged metricsreduce.Set
	for _, p := range f.call.counted() {
		var set metricsreduce.Set
		if encoded := p.results[0].GetMetrics(); len(encoded) > 0 {
			if err := errors.Join(set.UnmarshalJSON(encoded), merged.Merge("", &set)); err != nil {
				return nil, err
			}
		}
	}
	return merged.Values(), nil
}

func (f *Future[T]) withParts(ctx context.Context, use func([]*part) error) error {
	if !f.call.claim() {
		return errReleased
	}
	defer runtime.KeepAlive(f)
	defer f.call.unclaim()
	if err := f.Wait(ctx); err != nil {
		return err
	}
	if read := f.call.read(); read != nil {
		defer read.Done()
	}
	return use(f.call.counted())
}

// counted returns the parts whose results count: no filler, and one of a broadcast.
func (op *operation) counted() []*part {
	return slices.DeleteFunc(slices.Clone(op.parts), func(p *part) bool { return p.filler })
}

// Cancel gives the call up. An actor that is running it sees its context end.
func (f *Future[T]) Cancel() { f.call.finish(context.Canceled) }

// Release frees the result on its workers, once the calls that were given it are done.
func (f *Future[T]) Release() { f.call.release() }

func (f *Future[T]) operations() []*operation { return []*operation{f.call.operation} }

func (f *Future[T]) resolve() (*source, error) {
	parts := f.call.counted()
	if f.call.method != nil && f.call.method.Takes == spec.Values {
		parts = parts[:1]
	}
	output, _, err := f.call.gather(parts)
	return output, err
}

// Pending is a [Future] of any type.
type Pending interface {
	Done() <-chan struct{}
	Wait(ctx context.Context) error
	Cancel()
}

// WaitAny returns the index of a call that is done, and its error. If ctx ends first, the index is -1.
func WaitAny[P Pending](ctx context.Context, calls ...P) (int, error) {
	if len(calls) == 0 {
		return -1, errors.New("WaitAny was given no calls")
	}
	cases := []reflect.SelectCase{{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(ctx.Done())}}
	for i, call := range calls {
		if isClosed(call.Done()) {
			return i, call.Wait(ctx)
		}
		cases = append(cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(call.Done())})
	}
	chosen, _, _ := reflect.Select(cases)
	if chosen == 0 {
		return -1, ctx.Err()
	}
	return chosen - 1, calls[chosen-1].Wait(ctx)
}

// WaitAll waits for all calls. The first error, or the end of ctx, cancels the rest.
func WaitAll[P Pending](ctx context.Context, calls ...P) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	outcomes := make(chan error, len(calls))
	for _, call := range calls {
		if isClosed(call.Done()) {
			outcomes <- call.Wait(ctx)
		} else {
			go func() { outcomes <- call.Wait(ctx) }()
		}
	}
	for range calls {
		if err := <-outcomes; err != nil {
			for _, call := range calls {
				call.Cancel()
			}
			return err
		}
	}
	return nil
}
