package head

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sourcegraph/conc/pool"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/controller"
	"github.com/callboard/callboard/internal/head/placement"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

func invalid(err error) error { return headclient.Invalid(err) }

func invalidf(format string, args ...any) error { return invalid(fmt.Errorf(format, args...)) }

// Submit implements the gRPC service. Cheap checks come before slow ones, and none takes a GPU.
func (h *Head) Submit(ctx context.Context, request *rpc.SubmitRequest) (_ *rpc.SubmitResponse, err error) {
	l, err := h.leading()
	if err != nil {
		return nil, err
	}
	file, err := pipefile.Parse(pipefile.Source{Path: request.Path, Name: request.Name, Text: request.Text, Sets: request.Sets, CurrentDir: request.WorkDir, Extended: request.Extended})
	if err != nil {
		return nil, invalid(err)
	}
	manifest, err := h.readManifest(request.Bundle)
	if err != nil {
		return nil, err
	}
	pins := newPinner(request, file.WorkDir, manifest.Code)
	spec := &history.Spec{Key: request.Key, Config: string(file.YAML()), Bundle: request.Bundle, Private: manifest.Private, Plan: &planner.Plan{Dir: file.WorkDir}}
	if !request.CheckOnly {
		spec.Out, spec.Plan.Setup = request.Out, file.Setup
		if run, err := l.checkOut(spec, request.Resume); run != "" || err != nil {
			return &rpc.SubmitResponse{Run: run}, err
		}
	}
	origin, err := l.findOrigin(request)
	if err != nil {
		return nil, err
	}
	if request.Evaluate && (origin == nil || file.Evaluation == nil) {
		return nil, invalidf("there is no checkpoint or no evaluation to run")
	} else if request.Evaluate {
		file.KeepEvaluation()
	}
	var models []planner.Model
	for i := range file.Models {
		if actor := &file.Models[i].Actor; actor.Kind == "go" {
			actor.Kind, actor.Path = "exec", request.Binaries[actor.Path]
		}
		models = append(models, planner.ModelOf(file.Models[i]))
	}
	if err := l.checkFits(ctx, models); err != nil {
		return nil, err
	}
	if spec.Out != "" {
		release, claimErr := runfolder.Claim(spec.Out)
		defer func() {
			if err != nil {
				release()
			}
		}()
		if claimErr == nil && request.Evaluate { // at once, since a live run may soon delete it
			claimErr = origin.Lend(spec.Out)
		}
		if claimErr != nil {
			return nil, invalidf("--out: the head at %s cannot write there: %v", l.address, claimErr)
		}
		if err := l.prepareWorkers(ctx, spec); err != nil {
			return nil, err
		}
	}
	if origin != nil && !request.NewData {
		past, _ := origin.Past() // which is read again
		pins.keepCommits(origin.Out, past)
	} else if request.Resume && !request.NewData {
		past, _ := runfolder.ReadPast(request.Out) // planResume says what is wrong with it
		pins.keepCommits(request.Out, past)
	}
	checked := pins.keepToCheck(request.Data)
	if spec.Plan, err = l.compile(ctx, file, spec, pins); err != nil {
		return nil, err
	}
	if changes := dataChanges(checked, &pins.Pins); len(changes) > 0 {
		return nil, invalidf("%s since it was checked; put it back as it was, or start anew", strings.Join(changes, ", and "))
	}
	sizes, err := l.checkSizes(ctx, file, spec, request)
	if err != nil {
		return nil, err
	}
	cluster := l.state()
	text := spec.Plan.String() + "\n" + placement.Describe(cluster, placement.Preview(cluster, spec.Plan.Models, spec.Plan.Priority)) + sizes.String()
	if request.CheckOnly {
		return pins.answerCheck(text, request)
	}
	run, err := l.start(spec, origin, &pins.Pins, request, append(spec.Plan.Warnings(), sizes.Warnings...))
	return &rpc.SubmitResponse{Run: run, Plan: text}, err
}

// checkOut returns the run to follow instead, if this one is going already.
func (l *leader) checkOut(spec *history.Spec, resume bool) (string, error) {
	cluster := l.state()
	if run := cluster.FindRun(func(r *state.Run) bool { return r.Spec.Key == spec.Key }); run != nil {
		return run.ID, nil
	}
	live := cluster.FindRun(func(r *state.Run) bool { return !r.Ended && spec.ClashesWith(r.Spec) })
	switch {
	case !filepath.IsAbs(spec.Out):
		return "", invalidf("the run folder %q is not an absolute path", spec.Out)
	case live != nil && resume && live.Outcome == nil && live.Spec.Config == spec.Config:
		return live.ID, nil
	case live != nil:
		return "", invalidf("run %s (%s) is still using %s; wait for it or cancel it, or choose another --out", live.ID, live.State(), spec.Out)
	case runfolder.InUse(spec.Out):
		return "", invalidf("%s is in use by a live run, of another cluster or under another name; wait for it or stop it, or choose another --out", spec.Out)
	}
	switch name := runfolder.Occupied(spec.Out); {
	case name != "" && !runfolder.HoldsRun(spec.Out):
		return "", invalidf("%s already holds %s, which is not from a run; choose another --out", spec.Out, name)
	case name != "" && !resume:
		return "", invalidf("%s already holds a run; add --resume to continue it, or choose another --out", spec.Out)
	}
	return "", nil
}

// checkFits refuses what could not be placed even on an empty cluster.
func (l *leader) checkFits(ctx context.Context, models []planner.Model) error {
	// Workers that were started with the cluster get a moment to join it.
	waiting, cancel := context.WithTimeout(ctx, l.config.LostAfter)
	defer cancel()
	if err := l.await(waiting, func(cluster *state.State) (bool, error) { return len(readyNodes(cluster)) > 0, nil }); errors.Is(err, errNotLeader) {
		return err
	} else if err != nil {
		return invalidf("the cluster has no worker that is ready; start one with `callboard-worker --head %s`", l.address)
	}
	cluster := l.state()
	decision := placement.Preview(cluster, models, 0)
	if !decision.Never {
		return nil
	}
	wantsGPUs := slices.ContainsFunc(models, func(m planner.Model) bool { return m.Resources.GPUs > 0 })
	for _, node := range readyNodes(cluster) {
		if notes := l.workerStatus(node).Report.GpuNotes; wantsGPUs && len(node.GPUs) == 0 && len(notes) > 0 {
			return invalidf("%s\nthe worker %s says: %s", decision.Reason, node.Address, notes[0])
		}
	}
	return invalidf("%s", decision.Reason)
}

func readyNodes(cluster *state.State) []*state.Node {
	return slices.DeleteFunc(cluster.SortedNodes(), func(node *state.Node) bool { return node.State != state.Ready })
}

// prepareWorkers makes sure that every head and worker sees the run folder, and runs the set-up commands.
func (l *leader) prepareWorkers(ctx context.Context, spec *history.Spec) error {
	heads, witness, blind := l.members(), runfolder.Witness(spec.Out), -1
	if !files.AwaitSeen(ctx, witness, func() bool {
		answers := l.askHeads(ctx, heads, &rpc.LeaderRequest{Witness: witness})
		blind = slices.IndexFunc(answers, func(answer *rpc.Leadership) bool { return answer != nil && !answer.SeesWitness })
		return blind < 0
	}) {
		return invalidf("the head at %s does not see %s; put --out on storage that all heads and workers mount at one path", heads[blind], spec.Out)
	}
	workspace := controller.Workspace(spec)
	if len(workspace.Setup) == 0 {
		workspace.Bundle = "" // only the workers that get actors need it
	}
	workers := pool.New().WithContext(ctx).WithCancelOnError().WithFirstError()
	for _, node := range readyNodes(l.state()) {
		workers.Go(func(ctx context.Context) error {
			// One that does not answer is about to be lost, and is checked again if it gets an actor.
			response, _ := rpc.NewWorkerClient(l.peers.Conn(node.Address)).Prepare(ctx, workspace)
			return failureStatus(response.GetFailure())
		})
	}
	return workers.Wait()
}

func failureStatus(failure *wire.Failure) error {
	switch {
	case failure == nil:
		return nil
	case failure.Code == wire.Invalid:
		return invalid(withDetail(failure, failure.Detail))
	}
	return status.Error(codes.Aborted, withDetail(failure, failure.Detail).Error())
}

func withDetail(err error, detail string) error {
	if detail == "" {
		return err
	}
	return fmt.Errorf("%w\n%s", err, detail)
}

func (l *leader) start(spec *history.Spec, origin *runfolder.Saved, pins *runfolder.Pins, request *rpc.SubmitRequest, warnings []string) (string, error) {
	// Describing can take minutes, in which another run may have taken the folder.
	if run, err := l.checkOut(spec, request.Resume || request.Evaluate); run != "" || err != nil {
		return run, err
	}
	submit := &state.Submit{Spec: spec}
	var err error
	switch {
	case request.Evaluate:
		err = planEvaluation(submit, origin, pins)
	case origin != nil:
		err = planFork(submit, origin, pins, request.NewData)
	case request.Resume:
		err = planResume(submit, pins, request.NewData)
	}
	if err != nil {
		return "", invalid(err)
	}
	if len(submit.Notes) == 0 {
		submit.Notes = []history.Event{{Kind: history.EventStarted, Cause: history.Cause{Message: spec.Plan.Headline()}}}
	}
	for _, warning := range warnings {
		submit.Notes = append(submit.Notes, history.Event{Kind: history.EventWarning, Cause: history.Cause{Message: warning}})
	}
	if err := l.keepBundle(spec); err != nil {
		return "", err
	}
	pins.Length = lengthOf(spec.Plan)
	if err := runfolder.WritePins(spec.Out, submit.Attempt, pins); err != nil {
		return "", invalidf("--out: the head at %s cannot write there: %v", l.address, err)
	}
	return l.register(submit)
}

func (l *leader) register(submit *state.Submit) (string, error) {
	if err := l.apply(state.Command{Submit: submit}); err != nil {
		return "", err
	}
	found := l.state().FindRun(func(r *state.Run) bool { return r.Spec.Key == submit.Spec.Key })
	if found == nil {
		return "", status.Errorf(codes.AlreadyExists, "%s%s is in use by another run", submit.Spec.Out, submit.Spec.Name)
	}
	return found.ID, nil
}
