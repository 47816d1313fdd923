package worker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/worker/episode"
	"github.com/callboard/callboard/internal/worker/ledger"
	"github.com/callboard/callboard/internal/worker/store"
)

// rememberedRuns is how many ended runs are remembered, to refuse their late requests.
const rememberedRuns = 256

// life is all that a worker holds between joining a cluster and being written off by it.
type life struct {
	*Worker
	// incarnation rises from one life to the next, across restarts too.
	incarnation uint64
	ctx         context.Context
	cancel      context.CancelFunc
	store       *store.Store
	copies      copies
	patching    singleflight.Group

	mu        sync.Mutex
	runs      map[string]*run
	ended     []string
	instances map[*instance]struct{}
	endpoint  *episode.Endpoint
}

func newLife(w *Worker) *life {
	l := &life{
		Worker: w, incarnation: uint64(time.Now().UnixNano()), store: store.New(w.address, w.config.StoreSize),
		runs: map[string]*run{}, instances: map[*instance]struct{}{},
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.copies = copies{life: l, entries: map[copyKey]*frameCopy{}}
	return l
}

// handle passes a head's request to its run.
func (l *life) handle(request *rpc.Request, answer ledger.Answer) {
	if request.Incarnation != l.incarnation || l.ctx.Err() != nil {
		answer(&rpc.Reply{Failure: wire.Failf(wire.Stale, "the worker at %s has restarted", l.address)})
		return
	}
	l.mu.Lock()
	r := l.runs[request.Run]
	if r == nil {
		r = newRun(l, request.Run)
		l.runs[r.id] = r
	}
	l.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ledger.Handle(request, answer)
}

func (l *life) run(id string) *run {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.runs[id]
}

// runIDs returns the runs that have not ended here.
func (l *life) runIDs() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(l.runs)), func(id string) bool { return slices.Contains(l.ended, id) })
}

// endRun ends a run that no head has told this worker to end.
func (l *life) endRun(id string) {
	if r := l.run(id); r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.ledger.End()
		r.wrapUp(func() {})
	}
}

func (l *life) noteEnded(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.ended, id) {
		l.ended = append(l.ended, id)
	}
	if len(l.ended) > rememberedRuns {
		delete(l.runs, l.ended[0])
		l.ended = l.ended[1:]
	}
}

// awaitInstances waits until the instances that match now are gone.
func (l *life) awaitInstances(matches func(*instance) bool) {
	l.mu.Lock()
	instances := slices.Collect(maps.Keys(l.instances))
	l.mu.Unlock()
	for _, in := range instances {
		if matches(in) {
			<-in.gone
		}
	}
}

// end kills all actors, waits until they are gone, and frees the store.
func (l *life) end() {
	l.cancel()
	for _, id := range l.runIDs() {
		l.endRun(id)
	}
	l.awaitInstances(func(*instance) bool { return true })
	l.store.Close()
}
