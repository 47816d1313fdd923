package head

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/suggest"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

const (
	// pulse is the longest that a stream stays silent, so that a client can tell a frozen leader from a quiet run.
	pulse = 500 * time.Millisecond
	// stepsPace lets quick steps share an update.
	stepsPace = 100 * time.Millisecond
)

// findRun takes an id, or else the name of a pipeline, for its newest run.
func findRun(cluster *state.State, name string) (*state.Run, error) {
	if run := cluster.Runs[name]; run != nil {
		return run, nil
	}
	if run := cluster.FindRun(func(r *state.Run) bool { return r.Spec.Plan.Name == name }); run != nil {
		return run, nil
	}
	if len(cluster.Runs) == 0 {
		return nil, status.Errorf(codes.NotFound, "there is no run %q; the cluster has had none", name)
	}
	return nil, status.Errorf(codes.NotFound, "there is no run %q; %s", name, suggest.Hint(name, slices.Sorted(maps.Keys(cluster.Runs))))
}

func runStatus(run *state.Run) *rpc.RunStatus {
	s := &rpc.RunStatus{
		Id: run.ID, Name: run.Spec.Plan.Name, State: run.State(), Step: run.Step, Steps: run.Spec.Plan.Steps,
		Attempt: run.Attempt, Out: run.Spec.Out, Reason: run.Waiting, Checkpoint: run.Saved(), Ended: run.Ended,
		CutShort: run.GivenUp.CutShort, PrintEverySteps: int64(run.Spec.Plan.Report.PrintEverySteps),
	}
	if run.Ended && run.Spent != nil {
		s.Timing, _ = json.Marshal(run.Spent) // cannot fail for plain fields
	}
	if outcome := run.Outcome; outcome != nil {
		s.Reason, s.Detail, s.Invalid, s.WeightsSha256 = outcome.Message, outcome.Detail, outcome.Invalid, outcome.WeightsSHA256
		s.Metrics, s.Trains = outcome.Metrics, run.Spec.Plan.Trains()
		if outcome.Weights != "" {
			s.Weights = runfolder.LeftDir(run.Spec.Out, outcome.Weights, "")
		}
	}
	if best, track := run.Best(); best.Name != "" {
		s.Best = &rpc.Best{Step: best.Step, Metric: track.Metric, Value: track.Value}
	}
	for stage := range run.Spec.Plan.AllStages() {
		if planner.GivesUp(stage.OnDeadline) || planner.GivesUp(stage.OnError) || run.GivenUp.Rows > 0 {
			s.GivenUpRows = &run.GivenUp.Rows
		}
	}
	return s
}

// Watch implements the gRPC service.
func (h *Head) Watch(request *rpc.WatchRequest, stream rpc.Head_WatchServer) error {
	l, err := h.leading()
	if err != nil {
		return err
	}
	due := time.NewTimer(pulse)
	defer due.Stop()
	var sent *state.Run
	var sentAt time.Time
	for seen := request.AfterEvent; ; {
		cluster, changed := l.machine.get()
		run, err := findRun(cluster, request.Run)
		if err != nil {
			return err
		}
		left := patience(run, sent) - time.Since(sentAt)
		if left <= 0 {
			if err := stream.Send(updateSince(run, sent, seen)); err != nil || run.Ended {
				return err
			}
			sent, sentAt, seen, left = run, time.Now(), run.LastEvent, pulse
		}
		due.Reset(left)
		select {
		case <-changed:
		case <-due.C:
		case <-l.ctx.Done():
			return errNotLeader
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}

// patience returns how long after one update the next may be sent. Steps must go out before the run forgets them.
func patience(run, sent *state.Run) time.Duration {
	switch {
	case run == sent:
		return pulse
	case sent != nil && run.Outcome == nil && run.LastEvent == sent.LastEvent && run.Step > sent.Step && run.Step-sent.Step < history.RecentSteps/2:
		return stepsPace
	}
	return 0
}

func updateSince(run, sent *state.Run, seenEvent int64) *rpc.RunUpdate {
	update := &rpc.RunUpdate{Status: runStatus(run)}
	if run.Ended && run.Spec.Out != "" {
		update.Status.Symptoms = runfolder.Symptoms(run.Spec.Out, run.ID)
	}
	lines := run.Metrics
	if sent != nil && sent.Attempt == run.Attempt {
		lines = lines[max(int64(len(lines))-(run.Step-sent.Step), 0):]
	}
	for _, line := range lines {
		update.Metrics = append(update.Metrics, line)
	}
	for _, timing := range run.Timings[max(len(run.Timings)-len(lines), 0):] {
		line, _ := json.Marshal(timing) // cannot fail for plain fields
		update.Timings = append(update.Timings, line)
	}
	for _, event := range eventsAfter(run, seenEvent) {
		line, _ := json.Marshal(event) // cannot fail for plain fields
		update.Events = append(update.Events, line)
	}
	return update
}

// Stop implements the gRPC service. It returns once the run has ended.
func (h *Head) Stop(ctx context.Context, request *rpc.StopRequest) (*rpc.RunStatus, error) {
	l, err := h.leading()
	if err != nil {
		return nil, err
	}
	run, err := findRun(l.state(), request.Run)
	if err != nil {
		return nil, err
	}
	cancelled := history.Outcome{State: history.Cancelled}
	command := l.state().End(run, cancelled)
	switch {
	case request.AtOnce:
		command = state.Command{Run: run.ID, Decide: cmp.Or(run.Ending, &cancelled)}
	case request.Checkpoint:
		command = state.Command{Run: run.ID, Stop: true}
	}
	if err := l.apply(command); err != nil {
		return nil, err
	}
	err = l.await(ctx, func(cluster *state.State) (_ bool, err error) {
		run, err = findRun(cluster, run.ID)
		return err == nil && run.Ended, err
	})
	if err != nil {
		return nil, err
	}
	return runStatus(run), nil
}
