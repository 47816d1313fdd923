// Package episode serves agents OpenAI's API on loopback, and records the tokens that are sampled for each of their episodes.
package episode

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/metricsreduce"
)

// reaction is how long an agent is given to act on an answer, or on its cancellation.
const reaction = 300 * time.Millisecond

// Model calls the method respond on one request. Stream tells that request's randomness from the episode's others.
// It returns as soon as ctx ends.
type Model func(ctx context.Context, stream uint64, input *batching.Batch) (output *batching.Batch, metrics []byte, _ *wire.Failure)

// Episode is one row's requests, from when its call begins until that ends.
type Episode struct {
	endpoint *Endpoint
	key      string
	uses     *rpc.Uses
	model    Model
	// ctx is the call's, and ends when the episode is lost.
	ctx    context.Context
	cancel context.CancelFunc
	latest atomic.Pointer[question]

	mu sync.Mutex
	// asked counts the samples of each request, so that a repeat gets others.
	asked    map[uint64]uint64
	requests int
	refused  int
	// waiting has each request under way, with when it came. answeredAt is when the last had its answer or refusal.
	waiting    map[*question]time.Time
	answeredAt time.Time
	record
	lost   *wire.Failure
	closed bool
}

// Open begins an episode, and returns the context for its call. That is cancelled if the model fails.
func (e *Endpoint) Open(ctx context.Context, uses *rpc.Uses, model Model) (*Episode, context.Context) {
	ep := &Episode{endpoint: e, key: "cb-" + rand.Text(), uses: uses, model: model, asked: map[uint64]uint64{}, waiting: map[*question]time.Time{}}
	ep.ctx, ep.cancel = context.WithCancel(ctx)
	e.episodes.Store(ep.key, ep)
	return ep, ep.ctx
}

// Address is what the agent is told.
func (ep *Episode) Address() *wire.Endpoint {
	return &wire.Endpoint{BaseUrl: ep.endpoint.baseURL, ApiKey: ep.key}
}

// Close ends the key. It returns why the episode is lost, if it is, which overrules whatever the agent has made of that.
func (ep *Episode) Close() *wire.Failure {
	ep.endpoint.episodes.Delete(ep.key)
	ep.mu.Lock()
	defer ep.mu.Unlock()
	for q := range ep.waiting {
		ep.abandon(q)
	}
	ep.closed = true
	ep.cancel()
	return ep.lost
}

// abandon handles a request that the agent has stopped waiting for. If it has just had another's answer, it
// has only lost interest. Otherwise it has timed out, and its result would be a measure of the model's speed.
func (ep *Episode) abandon(q *question) {
	if ep.answeredAt.Before(ep.waiting[q]) || time.Since(ep.answeredAt) > reaction {
		ep.lose(wire.Failf(wire.Unavailable, "the agent has stopped waiting for an answer of %s; await every request, raise its client's timeout, and bound episodes by the stage's deadline", ep.uses.Actor.GetModel()))
	}
}

// lose does nothing once the call is cancelled, which is then the cause of all that follows.
func (ep *Episode) lose(failure *wire.Failure) {
	if ep.ctx.Err() == nil {
		ep.lost = failure
		ep.cancel()
	}
}

// blame returns what a failure of the model means for the episode.
func blame(model string, failure *wire.Failure) *wire.Failure {
	code := wire.PeerLost
	switch failure.Code {
	case wire.Invalid: // as if the agent's own code had failed
		code = wire.User
	case wire.User, wire.Unavailable, wire.Internal, wire.Exhausted:
		code = wire.Unavailable
	}
	blamed := wire.Failf(code, "%s could not answer its request: %s", model, failure.Message)
	blamed.Detail = failure.Detail
	return blamed
}

// ask has the model answer a question as often as that asks, and records the answers. It records none if the agent hangs up.
func (ep *Episode) ask(client context.Context, q *question) ([]*exchange, *refusal) {
	answers, earlier, refused := ep.begin(q)
	if refused != nil {
		return nil, refused
	}
	ctx, cancel := context.WithCancel(ep.ctx)
	defer cancel()
	defer context.AfterFunc(client, cancel)()
	input, failures := q.input(earlier), make([]*wire.Failure, len(answers))
	sample := func(i int) {
		output, metrics, failure := ep.model(ctx, answers[i].stream, input)
		if failures[i], answers[i].metrics = failure, metrics; failure == nil {
			failures[i] = wire.AsFailure(answers[i].read(q, output), wire.Internal)
		}
	}
	var others sync.WaitGroup
	for i := 1; i < len(answers); i++ {
		others.Go(func() { sample(i) })
	}
	sample(0)
	others.Wait()

	ep.mu.Lock()
	defer ep.mu.Unlock()
	defer delete(ep.waiting, q)
	if failure := cmp.Or(failures...); client.Err() != nil {
		ep.abandon(q)
	} else if failure != nil {
		ep.lose(blame(ep.uses.Actor.GetModel(), failure))
	}
	if ctx.Err() != nil || client.Err() != nil || ep.ctx.Err() != nil {
		return nil, errOver
	}
	ep.answeredAt = time.Now()
	return answers, ep.keep(q, answers)
}

// begin counts a request against the limit, and returns its answers' places and the tokens that it goes on from.
func (ep *Episode) begin(q *question) (answers []*exchange, earlier []int32, _ *refusal) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.ctx.Err() != nil {
		return nil, nil, errOver
	}
	if ep.requests+q.samples > int(ep.uses.MaxRequests) {
		ep.cut = true
		return nil, nil, refuse("too_many_requests_in_episode", "this episode has reached its limit of %d requests; end it sooner, or raise max_requests in the stage's args", ep.uses.MaxRequests)
	}
	ep.requests += q.samples
	for range q.samples {
		answers = append(answers, &exchange{stream: seed.Mix(q.digest, ep.asked[q.digest])})
		ep.asked[q.digest]++
	}
	ep.waiting[q] = time.Now()
	q.Continues, earlier = ep.continued(q)
	return answers, earlier, nil
}

func (ep *Episode) keep(q *question, answers []*exchange) *refusal {
	// Clients know a full context by the code, or else by these first words.
	const full = "This model's maximum context length is exceeded: "
	if answers[0].Ending == spec.ContextFull {
		ep.cut = true
		return refuse(codeContextFull, full+"%s", answers[0].Content)
	}
	if !ep.add(q, answers, int(ep.uses.MaxTokens)) {
		ep.cut = true
		return refuse(codeContextFull, full+"this episode would pass its limit of %d tokens; end it sooner, or raise max_episode_tokens in the stage's args", ep.uses.MaxTokens)
	}
	return nil
}

func (ep *Episode) countRefusal() {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if !ep.closed {
		ep.refused, ep.answeredAt = ep.refused+1, time.Now()
	}
}

// Row returns the agent's own output, which may be nil, with the columns that were recorded. It follows Close.
func (ep *Episode) Row(rows batching.Rows, own *batching.Batch, metrics *metricsreduce.Set) (*batching.Batch, error) {
	// The order in which requests have come depends on timing, and this one does not.
	ordered := slices.SortedFunc(slices.Values(ep.exchanges), func(a, b *exchange) int {
		return cmp.Or(cmp.Compare(a.context, b.context), cmp.Compare(a.stream, b.stream))
	})
	sequences := merge(ordered)
	if reader := ep.uses.OneSequenceFor; reader != "" && len(sequences) > 1 {
		return nil, wire.Failf(wire.Invalid, "the episode has %d sequences, since the agent has done more than append to one conversation, and %s would take them for one; have that read the column %s",
			len(sequences), reader, spec.SequenceLengths)
	}
	if reader := ep.uses.NoMaskFor; reader != "" && slices.ContainsFunc(sequences, sequence.hasMasked) {
		return nil, wire.Failf(wire.Invalid, "the episode has tokens between its replies, which the model has not sampled, and %s would train on them; have that read the column loss_mask", reader)
	}
	sampled := 0
	for _, x := range ordered {
		if sampled += len(x.logProbs); len(x.metrics) == 0 {
			continue
		}
		var its metricsreduce.Set
		if err := cmp.Or(its.UnmarshalJSON(x.metrics), metrics.Merge("", &its)); err != nil {
			return nil, err
		}
	}
	metrics.Mean("episodes/requests", float64(len(ordered)), 1)
	metrics.Mean("episodes/sequences", float64(len(sequences)), 1)
	metrics.Mean("episodes/sampled_tokens", float64(sampled), 1)
	metrics.Sum("episodes/refused_requests", float64(ep.refused))
	return ep.row(rows, own, sequences)
}
