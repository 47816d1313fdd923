package worker

import (
	"bytes"
	"context"

	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/worker/episode"
	"github.com/callboard/callboard/internal/worker/store"
	"github.com/callboard/callboard/metricsreduce"
)

// maxRequests bounds those of episodes that one model's process has at once. The others wait.
const maxRequests = maxInvocations / 2

// openEpisode gives the call its key, and returns the context for it to run in.
func (e *execution) openEpisode(ctx context.Context) (context.Context, error) {
	if e.call.Uses.Actor == nil {
		return nil, wire.Failf(wire.InputLost, "the episode has ended without a result")
	}
	endpoint, err := e.life.openEndpoint()
	if err != nil {
		return nil, wire.Failf(wire.Unavailable, "opening the endpoint for agents: %v", err)
	}
	e.episode, ctx = endpoint.Open(ctx, e.call.Uses, e.askModel)
	e.call.Invocation.Endpoint = e.episode.Address()
	return ctx, nil
}

// openEndpoint opens no port until some run has an agent.
func (l *life) openEndpoint() (_ *episode.Endpoint, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err = l.ctx.Err(); err == nil && l.endpoint == nil {
		if l.endpoint, err = episode.Listen(); err == nil {
			context.AfterFunc(l.ctx, l.endpoint.Close)
		}
	}
	return l.endpoint, err
}

// askModel is the episode's [episode.Model].
func (e *execution) askModel(ctx context.Context, stream uint64, input *batching.Batch) (*batching.Batch, []byte, *wire.Failure) {
	uses := e.call.Uses
	request, err := requestFor(e.run, uses, e.call.Invocation, stream, input)
	if err != nil {
		return nil, nil, wire.AsFailure(err, wire.Invalid)
	}
	var response *rpc.RespondResponse
	if uses.Node == e.life.address {
		response = e.life.respond(ctx, request)
	} else if response, err = rpc.NewWorkerClient(e.life.peers.Conn(uses.Node)).Respond(ctx, request); err != nil {
		return nil, nil, wire.Failf(wire.PeerLost, "lost the worker %s: %s", uses.Node, status.Convert(err).Message())
	}
	if response.Failure != nil {
		return nil, nil, response.Failure
	}
	output, err := batching.Decode(response.Output)
	if err != nil || output.Len() != 1 {
		return nil, nil, wire.Failf(wire.User, "%s has not returned one row", spec.Respond)
	}
	return output, response.Metrics, nil
}

// requestFor returns the call of respond that belongs to an episode's own call.
func requestFor(run string, uses *rpc.Uses, own *wire.Invocation, stream uint64, input *batching.Batch) (*rpc.RespondRequest, error) {
	frame, err := input.Frame()
	if err != nil {
		return nil, err
	}
	view := &wire.View{RowIds: own.Input.RowIds, GroupIds: own.Input.GroupIds}
	for _, name := range input.Names() {
		layout, _ := input.Layout(name)
		view.Columns = append(view.Columns, &wire.ViewColumn{Name: name, StoredName: name, Type: wire.EncodeType(layout.Type), Spans: []uint32{0, 0, 1, 1}})
	}
	return &rpc.RespondRequest{Run: run, Call: &rpc.Call{Actor: uses.Actor, Weights: uses.Weights, Invocation: &wire.Invocation{
		Method: spec.Respond, Args: uses.Args, Input: view, Frames: []*wire.Frame{{Inline: frame.AppendTo(nil), Size: uint64(frame.Size())}},
		Step: own.Step, TotalSteps: own.TotalSteps, Evaluating: own.Evaluating, WeightVersion: own.WeightVersion, Seed: seed.Mix(own.Seed, stream),
	}}}, nil
}

// ping returns once the model shows that it samples, or with its death. A request of our own may wait behind many others, so theirs count too.
func (l *life) ping(run string, uses *rpc.Uses) *wire.Failure {
	p, failure := l.processFor(run, uses.Actor)
	if failure != nil {
		return failure
	}
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	p.onAnswer.Store(&cancel)
	request, _ := requestFor(run, uses, &wire.Invocation{Input: &wire.View{RowIds: []uint64{0}, GroupIds: []uint64{0}}}, 0, episode.Trifle()) // it is small
	if failure := l.respond(ctx, request).Failure; failure.GetCode() == wire.ActorDied {
		return failure
	}
	return nil
}

// Respond implements the gRPC service.
func (w *Worker) Respond(ctx context.Context, request *rpc.RespondRequest) (*rpc.RespondResponse, error) {
	return w.life.Load().respond(ctx, request), nil
}

// respond does not wait for a model to let go of a request that is cancelled. The head finds out whether it hangs.
func (l *life) respond(ctx context.Context, request *rpc.RespondRequest) *rpc.RespondResponse {
	cancelled := &rpc.RespondResponse{Failure: wire.Failf(wire.Cancelled, "the request was cancelled")}
	p, failure := l.processFor(request.Run, request.Call.GetActor())
	if failure != nil {
		return &rpc.RespondResponse{Failure: failure}
	}
	if p.requests.Acquire(ctx, 1) != nil {
		return cancelled
	}
	answer := make(chan *rpc.RespondResponse, 1)
	l.startRequest(ctx, request, p, func(result *rpc.Result, outputs []*store.Object, failure *wire.Failure) {
		defer p.requests.Release(1)
		defer store.Release(outputs...)
		response := &rpc.RespondResponse{Failure: failure, Metrics: result.GetMetrics()}
		if len(outputs) > 0 {
			if response.Output = result.Frames[0].Frame.Inline; outputs[0] != nil {
				response.Output = bytes.Clone(outputs[0].Bytes())
			}
		}
		if answer <- response; failure == nil {
			if tell := p.onAnswer.Swap(nil); tell != nil {
				(*tell)()
			}
		}
	})
	select {
	case response := <-answer:
		return response
	case <-ctx.Done():
		return cancelled
	}
}

// startRequest holds the run's lock, so that no import gets between the ledger's word on the weights and the request.
func (l *life) startRequest(ctx context.Context, request *rpc.RespondRequest, p *process, done func(*rpc.Result, []*store.Object, *wire.Failure)) {
	r := l.run(request.Run)
	if r == nil {
		done(nil, nil, wire.Failf(wire.ActorDied, "the run has ended"))
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if failure := r.ledger.Serves(request.Call); failure != nil {
		done(nil, nil, failure)
		return
	}
	(&execution{life: l, run: request.Run, call: request.Call, inline: true}).start(ctx, p, done)
}

// closeEpisode puts the row that was recorded, with the agent's own columns, in place of the outcome's frame.
func (e *execution) closeEpisode(outcome *wire.Outcome, outputs []*store.Object, metrics *metricsreduce.Set) ([]*store.Object, error) {
	defer store.Release(outputs...)
	if lost := e.episode.Close(); lost != nil && outcome.Failure.GetCode() != wire.ActorDied {
		return nil, lost
	}
	var own *batching.Batch
	err := outcome.Failure.Err()
	if err == nil && len(outputs) > 0 {
		own, err = batchOf(outcome.Frames[0], outputs[0])
	}
	if err != nil {
		return nil, err
	}
	row, err := e.episode.Row(e.call.Invocation.Input.Rows(), own, metrics)
	if err != nil {
		return nil, err
	}
	stored, err := e.put(row)
	if err != nil {
		return nil, err
	}
	outcome.Frames = []*wire.Frame{stored.Frame()}
	return []*store.Object{stored}, nil
}
