package head

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/sourcegraph/conc"
	"go.uber.org/zap"

	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/controller"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// Each of the controller's steps looks at every group. So in a large run, replies are left to
// gather between steps, or their cost would grow with the square of its size.
const (
	pacePerGroup = 3 * time.Microsecond
	minPace      = 500 * time.Microsecond
)

// runner is the loop around one run's controller, and that controller's world.
type runner struct {
	leader *leader
	id     string
	// folder is nil for a driver's actors, and if it could not be opened.
	folder *runfolder.Folder
	links  map[string]*link.Reliable
	// unsent has the requests of the controller's last step.
	unsent    map[*link.Reliable][]*rpc.Request
	replies   *link.Queue[*rpc.Reply]
	proposals *link.Queue[state.Command]
	concluded bool
	tracer    tracer
	gpuMemory gpuGauge
}

func newRunner(l *leader, id string) *runner {
	return &runner{
		leader: l, id: id, links: map[string]*link.Reliable{}, unsent: map[*link.Reliable][]*rpc.Request{},
		replies: link.NewQueue[*rpc.Reply](), proposals: link.NewQueue[state.Command](),
	}
}

// drive runs the controller until the run has ended, or else the term has.
func (r *runner) drive(inherited bool) {
	l := r.leader
	stop := make(chan struct{})
	var proposing conc.WaitGroup
	proposing.Go(func() { r.proposeInOrder(stop) })
	defer proposing.Wait()
	defer close(stop)
	defer l.rosters.Delete(r.id)
	defer r.Hangup()
	defer r.closeFolder()
	defer r.tracer.writing.Wait()
	if inherited {
		r.Propose(state.Command{Run: r.id, Note: &history.Event{Kind: history.EventLeader, Cause: history.Cause{Message: "the head at " + l.address + " leads now, and adopts the run"}}})
	}

	control, now := controller.New(r, l.term, r.id), l.config.Now
	if now == nil {
		now = time.Now
	}
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for roster, logged := 0, l.state().Runs[r.id].LastEvent; ; {
		cluster, changed := l.machine.get()
		run := cluster.Runs[r.id]
		if run == nil || run.Ended {
			return
		}
		logged = r.logEvents(run, logged)
		if err := r.syncFolder(run); errors.Is(err, runfolder.ErrSuperseded) {
			return
		} else if err != nil && run.Outcome == nil && run.Ending == nil {
			cause := history.Cause{Message: fmt.Sprintf("cannot write to the run folder: %v; its checkpoints are whole, so mend that and use --resume", err)}
			if l.apply(cluster.End(run, history.Outcome{State: history.Failed, Cause: cause})) != nil {
				return
			}
			continue
		}
		began := time.Now()
		if wake := control.Step(now(), cluster, r.replies.Take()); !wake.IsZero() {
			timer.Reset(wake.Sub(now()))
		}
		r.flush()
		if actors, version := control.Actors(roster); version != roster {
			roster = version
			l.roster(r.id).set(actors)
		}
		if r.folder != nil {
			r.tracer.update(r.folder, control, r.concluded)
		}
		if r.concluded {
			r.conclude(run)
			return
		}
		if pace := time.Duration(len(run.Groups)) * pacePerGroup; pace >= minPace {
			time.Sleep(pace - time.Since(began))
		}
		select {
		case <-l.ctx.Done():
			return
		case <-changed:
		case <-r.replies.Ready():
		case <-timer.C:
		case <-r.tracer.behind:
			r.tracer.behind = nil
		}
	}
}

func (r *runner) logEvents(run *state.Run, logged int64) int64 {
	for _, event := range eventsAfter(run, logged) {
		r.leader.log.Info(event.Message, zap.String("run", r.id), zap.String("event", event.Kind), zap.Int64("step", event.Step))
	}
	return run.LastEvent
}

func eventsAfter(run *state.Run, seq int64) []history.Event {
	known := int64(len(run.Events))
	return run.Events[min(max(known-(run.LastEvent-seq), 0), known):]
}

func (r *runner) proposeInOrder(stop <-chan struct{}) {
	for {
		select {
		case <-stop:
			return
		case <-r.proposals.Ready():
		}
		for _, command := range r.proposals.Take() {
			if r.leader.apply(command) != nil {
				return
			}
		}
	}
}

func (r *runner) Propose(command state.Command) {
	if command.Commit != nil {
		command.Commit.Timing.GPUMemory = r.gpuMemory.read(r.leader, r.id)
	}
	r.proposals.Add(command)
}

func (r *runner) Conclude() { r.concluded = true }

func (r *runner) Send(node string, request *rpc.Request) {
	to := r.links[node]
	if to == nil {
		dial := func(ctx context.Context) (net.Conn, error) { return r.leader.dialSession(ctx, node) }
		to = link.Open(dial, func(replies []*rpc.Reply) { r.replies.Add(replies...) })
		r.links[node] = to
	}
	if intercept := r.leader.config.Intercept; intercept != nil {
		intercept(request, func(request *rpc.Request) { to.Send(request) })
		return
	}
	r.unsent[to] = append(r.unsent[to], request)
}

// flush sends each worker all of a step's requests in one message.
func (r *runner) flush() {
	for to, requests := range r.unsent {
		to.Send(requests...)
	}
	clear(r.unsent)
}

func (r *runner) Hangup() {
	for node, open := range r.links {
		open.Close()
		delete(r.links, node)
	}
}
