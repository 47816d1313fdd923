package head

import (
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/callboard/callboard/internal/head/controller"
	"github.com/callboard/callboard/internal/run/runfolder"
)

const (
	minTraceInterval, maxTraceInterval = 3 * time.Second, 15 * time.Second
	// traceRest is how many times longer than a write took the next one waits, so that large traces cost no more.
	traceRest = 100
)

// tracer keeps trace.json fresh, without holding up the controller.
type tracer struct {
	writing conc.WaitGroup
	// due is when the next write may begin, in Unix nanoseconds.
	due atomic.Int64
	// behind asks for another update after one was skipped, since a run that hangs brings none.
	behind <-chan time.Time
}

func (t *tracer) update(folder *runfolder.Folder, control *controller.Controller, last bool) {
	began := time.Now()
	if !last && began.UnixNano() < t.due.Load() {
		if t.behind == nil {
			t.behind = time.After(minTraceInterval)
		}
		return
	}
	t.behind = nil
	t.writing.Wait()
	t.due.Store(began.Add(time.Hour).UnixNano())
	trace := control.Trace()
	t.writing.Go(func() {
		_ = folder.WriteTrace(trace) // what is wrong with the folder shows in the files that matter
		t.due.Store(time.Now().Add(min(max(traceRest*time.Since(began), minTraceInterval), maxTraceInterval)).UnixNano())
	})
	if last {
		t.writing.Wait()
	}
}

// gpuGauge is the most memory in use on any GPU of a run, as heartbeats last told.
type gpuGauge struct {
	at    time.Time
	bytes int64
}

func (g *gpuGauge) read(l *leader, run string) int64 {
	if time.Since(g.at) < time.Second {
		return g.bytes
	}
	*g = gpuGauge{at: time.Now()}
	cluster := l.state()
	for _, group := range cluster.Runs[run].Groups {
		for _, slot := range group.Slots {
			for _, index := range slot.GPUs {
				if gpus := l.workerStatus(cluster.Nodes[slot.Node]).Report.Gpus; index < len(gpus) {
					g.bytes = max(g.bytes, gpus[index].GetMemoryUsed())
				}
			}
		}
	}
	return g.bytes
}
