package worker

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/monitor/telemetry"
)

// totals is what a worker counts for its metrics alone. They outlast its lives.
type totals struct {
	calls, failedCalls        atomic.Int64
	fetchedBytes, servedBytes atomic.Int64
	actorStarts, actorDeaths  atomic.Int64
	joined                    atomic.Bool
}

// Measure adds the worker's metrics.
func (w *Worker) Measure(s *telemetry.Scrape) {
	t := &w.totals
	s.Flag("callboard_worker_joined", "Whether the last heartbeat reached a leader.", t.joined.Load())
	const calls, bytes = "Calls that the worker's actors have finished.", "Batches and weights moved between this worker and other workers or drivers."
	s.Counter("callboard_worker_calls_total", calls, float64(t.calls.Load()), "outcome", "succeeded")
	s.Counter("callboard_worker_calls_total", calls, float64(t.failedCalls.Load()), "outcome", "failed")
	s.Counter("callboard_worker_transferred_bytes_total", bytes, float64(t.fetchedBytes.Load()), "direction", "fetched")
	s.Counter("callboard_worker_transferred_bytes_total", bytes, float64(t.servedBytes.Load()), "direction", "served")
	s.Counter("callboard_worker_actor_starts_total", "Actor processes started.", float64(t.actorStarts.Load()))
	s.Counter("callboard_worker_actor_deaths_total", "Actor processes that ended without being told to.", float64(t.actorDeaths.Load()))

	life := w.life.Load()
	report := &rpc.HeartbeatRequest{Address: w.address}
	w.gpus.report(report)
	report.StoreUsed, report.StoreSize = life.store.Usage()
	s.Node("callboard_worker_", report)
	for _, id := range slices.Sorted(slices.Values(life.runIDs())) {
		if r := life.run(id); r != nil {
			r.measure(s)
		}
	}
}

func (r *run) measure(s *telemetry.Scrape) {
	type load struct{ actors, waiting, sent int }
	loads := map[string]load{}
	for _, p := range r.readyProcesses() {
		p.mu.Lock()
		l := loads[p.start.Actor.Model]
		loads[p.start.Actor.Model] = load{l.actors + 1, l.waiting + len(p.queue), l.sent + len(p.running)}
		p.mu.Unlock()
	}
	for _, model := range slices.Sorted(maps.Keys(loads)) {
		l, labels := loads[model], []string{"run", r.id, "model", model}
		s.Gauge("callboard_worker_actors", "Actor processes that are ready.", float64(l.actors), labels...)
		s.Gauge("callboard_worker_calls_waiting", "Calls that wait for their inputs, or behind one that does.", float64(l.waiting), labels...)
		s.Gauge("callboard_worker_calls_in_flight", "Calls that an actor runs, or has in its own queue.", float64(l.sent), labels...)
	}
}

func (r *run) readyProcesses() (processes []*process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, in := range r.instances {
		if in.process != nil {
			processes = append(processes, in.process)
		}
	}
	return processes
}
