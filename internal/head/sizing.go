package head

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sourcegraph/conc/iter"
	"golang.org/x/sys/unix"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/controller"
	"github.com/callboard/callboard/internal/head/placement"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/history"
)

// estimatePatience bounds the wait for a model hub that does not answer.
const estimatePatience = 2 * time.Minute

// checkSizes refuses a plan that would not fit or work in the places that an idle cluster gives it, and otherwise returns its figures.
func (l *leader) checkSizes(ctx context.Context, file *pipefile.File, run *history.Spec, request *rpc.SubmitRequest) (none planner.Sizes, _ error) {
	// An estimate takes seconds, and a run on CPUs finds out as quickly by itself.
	if !request.CheckOnly && !slices.ContainsFunc(run.Plan.Models, func(m planner.Model) bool { return m.Resources.GPUs > 0 }) {
		return none, nil
	}
	s := planner.Sizing{File: file, Plan: run.Plan, Ranks: l.idleRanks(run.Plan), Footprints: map[string]spec.Footprint{}, Unknown: map[string]string{}, Resumes: request.Resume}
	if len(s.Ranks) == 0 {
		return none, nil // a worker has just gone, and the run will wait
	}
	if filepath.IsAbs(request.Out) {
		s.FreeDisk = freeDisk(request.Out)
	}
	firsts := slices.CompactFunc(slices.Clone(s.Ranks), func(a, b planner.Rank) bool { return a.Model == b.Model })
	firsts = slices.DeleteFunc(firsts, func(r planner.Rank) bool { return !r.Model.Actor.Has(spec.Estimates) })
	responses, err := iter.Mapper[planner.Rank, *rpc.ProbeResponse]{MaxGoroutines: maxParallelProbes}.MapErr(firsts, func(r *planner.Rank) (*rpc.ProbeResponse, error) {
		return l.estimate(ctx, run, *r)
	})
	if err != nil {
		return none, err
	}
	var errs []error
	for i, response := range responses {
		var footprint spec.Footprint
		switch name, failure := firsts[i].Model.Name, response.Failure; {
		case failure.GetCode() == wire.Invalid:
			errs = append(errs, file.Errorf("models."+name, "%s: %s", name, failure.Message))
		case failure != nil:
			s.Unknown[name], _, _ = strings.Cut(failure.Message, "\n")
		case json.Unmarshal(response.Value, &footprint) == nil && footprint != spec.Footprint{}:
			s.Footprints[name] = footprint
		}
	}
	sizes, err := s.Check()
	if err = errors.Join(append(errs, err)...); err != nil {
		return none, invalid(err)
	}
	return sizes, nil
}

// freeDisk returns the bytes that are free where a folder is or would be made, or 0.
func freeDisk(dir string) int64 {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); errors.Is(err, unix.ENOENT) {
		return freeDisk(filepath.Dir(dir))
	}
	return int64(disk.Bavail) * int64(disk.Bsize) //nolint:unconvert // the types differ by system
}

func (l *leader) idleRanks(plan *planner.Plan) (ranks []planner.Rank) {
	cluster, nodes := l.state(), make(map[string]*planner.Node)
	for _, slot := range placement.PreviewIdle(cluster, plan.Models).Slots {
		if nodes[slot.Node] == nil {
			known := cluster.Nodes[slot.Node]
			node := &planner.Node{Address: slot.Node, Memory: known.Memory, Store: l.workerStatus(known).Report.GetStoreSize()}
			if node.Store == math.MaxInt64 { // as a check sets it
				node.Store = 0
			}
			for _, gpu := range known.GPUs {
				if node.GPUMemory = append(node.GPUMemory, gpu.Memory); gpu.Simulated {
					node.Memory = 0
				}
			}
			nodes[slot.Node] = node
		}
		ranks = append(ranks, planner.Rank{Model: plan.Model(slot.Model), Node: nodes[slot.Node], GPUs: slot.GPUs})
	}
	slices.SortStableFunc(ranks, func(a, b planner.Rank) int { return cmp.Compare(a.Model.Name, b.Model.Name) })
	return ranks
}

// estimate asks a model's first rank. It is told of real GPUs, which simulated ones stand for.
func (l *leader) estimate(ctx context.Context, run *history.Spec, first planner.Rank) (*rpc.ProbeResponse, error) {
	model := first.Model
	id := controller.PlannedIdentity(run.Plan, model)
	if id.WorldSize = id.RanksPerReplica; model.Collective {
		id.WorldSize *= id.Replicas
	}
	for stage := range run.Plan.AllStages() {
		if stage.Uses != nil && stage.Uses.Model == model.Name {
			id.Stages = append(id.Stages, &wire.StageArgs{Method: spec.Respond, Args: stage.Uses.Args})
		} else if stage.Model == model.Name {
			called := &wire.StageArgs{Method: stage.Method.Name, Args: stage.Args}
			for _, edge := range stage.Inputs {
				called.Inputs = append(called.Inputs, edge.Name)
			}
			id.Stages = append(id.Stages, called)
		}
	}
	if len(first.GPUs) > 0 {
		id.Gpus, id.GpuShare = wire.Numbers[int32](first.GPUs), planner.GPUShare(model, first.Node.GPUMemory[first.GPUs[0]])
	}
	patient := *model
	patient.StartTimeout = min(model.StartTimeout, estimatePatience)
	return l.probeAs(ctx, &patient, id, controller.Workspace(run), &wire.Invocation{Operation: wire.Operation_OPERATION_ESTIMATE})
}
