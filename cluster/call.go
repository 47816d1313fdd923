package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/callboard/callboard/actor/dispatch"
	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/suggest"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// maxInlineInput is the largest input that goes inside its call's message.
const maxInlineInput = 64 << 10

// Request is what a method is called with. Generated clients fill it in.
type Request struct {
	// Input is the rows of a method that takes a batch.
	Input Input
	// Values are the arguments of one that does not. They travel as JSON.
	Values []any
	// Args is a struct or map of what a pipeline would give as the stage's args.
	Args any
}

// CallOption changes how a call is made. Its context gives it a deadline, and cancels it.
type CallOption func(callOptions) callOptions

type callOptions struct {
	route       batching.Route
	step, steps int64
}

// WithRoute deals the rows out by this route instead of by index. The method's scope is respected either way.
func WithRoute(route batching.Route) CallOption {
	return func(o callOptions) callOptions { return callOptions{route, o.step, o.steps} }
}

// AtStep tells the actor the step, which its random streams follow from. By
// default that is the number of calls that have been made to the method.
func AtStep(step, totalSteps int) CallOption {
	return func(o callOptions) callOptions { return callOptions{o.route, int64(step), int64(totalSteps)} }
}

// CallBatch calls a method that returns a batch. Use dispatch.BatchCodec where there is no generated client.
func CallBatch[T any](ctx context.Context, g *Group, method string, request Request, codec dispatch.Codec[T], options ...CallOption) *Future[T] {
	c := g.call(ctx, method, request, options)
	return newFuture(c, func(ctx context.Context, parts []*part) (value T, err error) {
		output, parents, err := c.gather(parts)
		if err != nil {
			return value, err
		}
		batch, err := g.shared.client.fetch(ctx, output)
		if err != nil {
			return value, err
		}
		return codec.Decode(batch, parents)
	})
}

// CallValue calls a method that returns a plain value, or with struct{} for T, one whose result is not wanted.
func CallValue[T any](ctx context.Context, g *Group, method string, request Request, options ...CallOption) *Future[T] {
	return newFuture(g.call(ctx, method, request, options), decodeValue[T])
}

func decodeValue[T any](_ context.Context, parts []*part) (value T, err error) {
	if _, unwanted := any(value).(struct{}); !unwanted && len(parts[0].results[0].GetValue()) > 0 {
		err = json.Unmarshal(parts[0].results[0].Value, &value)
	}
	return value, err
}

// methodCall is an operation that runs a method.
type methodCall struct {
	*operation
	method *spec.Method
	// rows and lineage are the input's.
	rows     batching.Rows
	lineage  *lineage
	released atomic.Bool
}

// release ends the future's own claim.
func (c *methodCall) release() {
	if !c.released.Swap(true) {
		c.unclaim()
	}
}

func (g *Group) call(ctx context.Context, name string, request Request, options []CallOption) *methodCall {
	s := g.shared
	c := &methodCall{method: s.model.Actor.Method(name)}
	o := callOptions{step: s.nextStep(name)}
	for _, option := range options {
		o = option(o)
	}
	values, args, err := c.encode(s, name, request)
	if err != nil {
		c.operation = failedOperation(err)
		return c
	}
	route, step, steps, root := o.route, o.step, o.steps, seed.ForCall(s.seed, o.step, name, 0)
	build := func(*rpc.ActorStatus) *rpc.Call {
		return &rpc.Call{Invocation: &wire.Invocation{Method: name, Values: values, Args: args, Step: step, TotalSteps: steps, Seed: root}}
	}
	if request.Input == nil {
		c.operation = g.start(ctx, c.method.Mutates, nil, func() ([]*part, error) { return g.toEveryReplica(build), nil })
		return c
	}
	c.operation = g.start(ctx, c.method.Mutates, request.Input.operations(), func() ([]*part, error) {
		parts, err := c.deal(g, request.Input, route, build)
		if err != nil {
			return nil, fmt.Errorf("the input of %s.%s: %w", s.model.Name, name, err)
		}
		return parts, nil
	})
	runtime.KeepAlive(request.Input) // its futures must not be collected before they are claimed
	return c
}

func (c *methodCall) encode(s *spawned, name string, request Request) (values, args []byte, err error) {
	switch {
	case c.method == nil:
		var names []string
		for _, method := range s.model.Actor.Methods {
			names = append(names, method.Name)
		}
		return nil, nil, fmt.Errorf("%s has no method %q; %s", s.model.Name, name, suggest.Hint(name, names))
	case (request.Input == nil) != (c.method.Takes == spec.Values):
		return nil, nil, fmt.Errorf("%s.%s takes either a batch or plain values, and was given the other", s.model.Name, name)
	case len(request.Values) > 0:
		values, err = json.Marshal(request.Values)
	}
	if object, isMap := request.Args.(map[string]any); err == nil && isMap {
		args, err = json.Marshal(object)
	} else if err == nil && request.Args != nil {
		args, err = settings.Encode(request.Args)
	}
	return values, args, err
}

func (g *Group) toEveryReplica(build callBuilder) []*part {
	parts := make([]*part, g.count)
	for i := range parts {
		parts[i] = &part{replica: g.first + i, build: build}
	}
	return parts
}

// deal splits the columns that the method reads among the replicas.
func (c *methodCall) deal(g *Group, input Input, route batching.Route, build callBuilder) (parts []*part, _ error) {
	in, err := input.resolve()
	if err != nil {
		return nil, err
	}
	view := in.view
	if c.method.Takes == spec.Columns {
		var wanted []string
		for _, column := range c.method.Inputs {
			if !column.Optional || slices.Contains(view.Names(), column.Name) {
				wanted = append(wanted, column.Name)
			}
		}
		if view, err = view.Select(wanted...); err != nil {
			return nil, err
		}
	}
	c.rows, c.lineage = view.Rows(), in.lineage
	route.WholeGroups = route.WholeGroups || c.method.Scope == spec.GroupScope
	shares := g.count
	if c.method.Scope == spec.BatchScope && route.Kind != batching.Broadcast {
		shares = 1
	}
	dealt, err := batching.Assign(view, route, shares)
	if err != nil {
		return nil, err
	}
	for i, positions := range append(dealt, make([][]int, g.count-shares)...) {
		p := &part{replica: g.first + i, positions: positions, filler: len(positions) == 0 && i > 0 || route.Kind == batching.Broadcast && i > 0}
		if len(positions) == 0 && i > 0 {
			if !g.shared.model.Collective {
				continue
			}
			positions = make([]int, min(view.Len(), 1))
		}
		if err := p.prepare(view.Take(positions), in, len(p.positions) == 0 && i > 0, build); err != nil {
			return nil, err
		}
		parts = append(parts, p)
	}
	return parts, nil
}

// prepare refers to what workers hold already, and copies only this part's rows out of what the driver does.
func (p *part) prepare(view *batching.View, in *source, filler bool, build callBuilder) error {
	p.rows = view.Rows()
	encoded, frames := wire.EncodeView(view, func(segment batching.Segment) *wire.Frame { return &wire.Frame{Segment: wire.EncodeSegment(segment)} })
	p.uploads = make(map[int]batching.Frame)
	for i, selection := range encoded.Narrow(func(i int) bool { return frames[i].Segment.Node == "" }) {
		frame, err := selection.Of(in.local[frames[i].Segment.Id])
		if err != nil {
			return err
		}
		if frames[i] = (&wire.Frame{Size: uint64(frame.Size())}); frame.Size() <= maxInlineInput {
			frames[i].Inline = frame.AppendTo(nil)
		} else {
			p.uploads[i] = frame
		}
	}
	p.build = func(actor *rpc.ActorStatus) *rpc.Call {
		call := build(actor)
		call.Invocation.Input, call.Invocation.Frames, call.Invocation.Filler = encoded, frames, filler
		return call
	}
	return nil
}
