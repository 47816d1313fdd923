package head

import (
	"maps"
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/monitor/telemetry"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

const (
	// endedRunsShown is long enough for an alert on a failed run to fire and be read.
	endedRunsShown = time.Hour
	// maxRunMetrics keeps an actor that invents names from flooding Prometheus.
	maxRunMetrics = 256
)

var runStates = []string{"waiting", "running", "stopping", history.Succeeded, history.Failed, history.Cancelled, history.Stopped}

// Runs returns the runs as this head's own copy of the state has them, so it needs no leader.
func (h *Head) Runs() (runs []*rpc.RunStatus) {
	cluster, _ := h.machine.get()
	for _, run := range cluster.SortedRuns() {
		runs = append(runs, runStatus(run))
	}
	return runs
}

// Measure adds the head's metrics. Only the leader speaks of workers and runs, so each has one series.
func (h *Head) Measure(s *telemetry.Scrape) {
	leader, _ := h.raft.LeaderWithID()
	l := h.leader.Load()
	s.Flag("callboard_raft_leader", "Whether this head leads.", l != nil)
	s.Flag("callboard_raft_has_leader", "Whether this head knows of a leader.", leader != "")
	s.Gauge("callboard_raft_voters", "The heads in the cluster.", float64(len(h.members())))
	s.Gauge("callboard_raft_term", "The raft term, which rises with each election.", float64(h.raft.CurrentTerm()))
	s.Gauge("callboard_raft_commit_index", "The last raft entry known to be committed.", float64(h.raft.CommitIndex()))
	s.Gauge("callboard_raft_applied_index", "The last raft entry that this head has applied.", float64(h.raft.AppliedIndex()))
	if l == nil {
		return
	}
	cluster := l.state()
	for _, node := range cluster.SortedNodes() {
		s.Flag("callboard_cluster_worker_up", "Whether the worker is ready or draining, as opposed to lost.", node.Alive(), "worker", node.Address)
		s.Flag("callboard_cluster_worker_draining", "Whether the worker is being drained.", node.State == state.Draining, "worker", node.Address)
		if worker := l.workerStatus(node); node.Alive() && worker.Report.Incarnation != 0 {
			s.Node("callboard_cluster_", worker.Report)
		}
	}
	for _, run := range cluster.SortedRuns() {
		if n := len(run.Events); !run.Ended || !run.Spec.Spawned() && n > 0 && time.Since(run.Events[n-1].Time) < endedRunsShown {
			measureRun(s, run)
		}
	}
}

func measureRun(s *telemetry.Scrape, run *state.Run) {
	labels := func(more ...string) []string {
		return append([]string{"run", run.ID, "name", run.Spec.Plan.Name}, more...)
	}
	for _, name := range runStates {
		s.Flag("callboard_run_state", "Whether the run is in this state.", run.State() == name, labels("state", name)...)
	}
	restarts := map[string]int64{}
	for _, group := range run.Groups {
		restarts[group.Model] += group.Generation
	}
	for _, model := range slices.Sorted(maps.Keys(restarts)) {
		s.Counter("callboard_run_restarts_total", "Restarts of the model's replicas. Those of a collective model count as one.", float64(restarts[model]), labels("model", model)...)
	}
	if run.Spec.Spawned() {
		return
	}
	s.Gauge("callboard_run_step", "The last committed step. It falls in a rollback.", float64(run.Step), labels()...)
	s.Gauge("callboard_run_steps", "The steps that the run is to make.", float64(run.Spec.Plan.Steps), labels()...)
	s.Gauge("callboard_run_checkpoint_step", "The step of the newest checkpoint.", float64(run.Saved()), labels()...)
	s.Gauge("callboard_run_attempt", "The run's rollbacks and resumes so far.", float64(run.Attempt), labels()...)

	if n := len(run.Metrics); n > 0 {
		values := runfolder.Scalars(run.Metrics[n-1])
		for _, key := range slices.Sorted(maps.Keys(values))[:min(len(values), maxRunMetrics)] {
			s.Gauge("callboard_run_metric", "A value in the last line of the run's metrics.jsonl.", values[key], labels("metric", key)...)
		}
	}
}
