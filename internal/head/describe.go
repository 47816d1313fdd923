package head

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sourcegraph/conc/iter"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/controller"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

const maxParallelProbes = 8

// compile has workers describe the actors and the data, since only they need be able to run them.
func (l *leader) compile(ctx context.Context, file *pipefile.File, runSpec *history.Spec, pins *pinner) (*planner.Plan, error) {
	workspace, out := controller.Workspace(runSpec), runSpec.Out
	type described struct {
		actor  spec.Actor
		probed *rpc.ProbeResponse
		err    error
	}
	results := iter.Mapper[pipefile.Model, described]{MaxGoroutines: maxParallelProbes}.Map(file.Models, func(model *pipefile.Model) (d described) {
		d.actor, d.probed, d.err = l.describe(ctx, file, model, workspace)
		return d
	})
	facts := planner.Facts{Actors: map[string]spec.Actor{}, Out: out, RowsFile: runfolder.RowsFile(out), SamplesDir: runfolder.SamplesDir(out), Commits: pins.commits}
	var errs []error
	for i, result := range results {
		facts.Actors[file.Models[i].Name], errs = result.actor, append(errs, result.err)
		pins.addModel(file.Models[i].Name, result.probed)
	}
	if file.Report.WandB != nil {
		response, err := l.probe(ctx, new(planner.Sink(file, out)), workspace, nil)
		if failure := response.GetFailure(); failure != nil {
			err = withDetail(file.Errorf("report.wandb", "%s", failure.Message), failure.Detail)
		}
		errs = append(errs, err)
	}
	facts.Inspect = func(reader planner.Model) (data planner.Inspection, err error) {
		response, err := l.probe(ctx, &reader, workspace, &wire.Invocation{Method: "inspect"})
		if err != nil {
			return data, err
		}
		if response.Failure != nil {
			// It names the data file and line itself.
			return data, withDetail(&pipefile.Error{Key: planner.DataKey(reader), Message: response.Failure.Error()}, response.Failure.Detail)
		}
		return data, json.Unmarshal(response.Value, &data)
	}

	var plan *planner.Plan
	err := errors.Join(errs...)
	if err == nil {
		plan, err = planner.Compile(file, facts)
	}
	if err == nil {
		pins.addPlan(plan)
	}
	if _, ours := status.FromError(err); !ours {
		return nil, invalid(err)
	}
	return plan, err
}

func (l *leader) describe(ctx context.Context, file *pipefile.File, model *pipefile.Model, workspace *rpc.Workspace) (actor spec.Actor, _ *rpc.ProbeResponse, _ error) {
	planned := planner.ModelOf(*model)
	id := controller.Identity(&planned)
	var keys []string
	id.Stages, keys = stagesOf(file, model.Name)
	for _, stage := range file.Calls() {
		target, _ := stage.Target()
		id.Agent = id.Agent || target == model.Name && stage.Uses != ""
	}
	response, err := l.probeAs(ctx, &planned, id, workspace, nil)
	if err != nil {
		return actor, nil, err
	}
	if failure := response.Failure; failure != nil {
		return actor, nil, withDetail(file.Refusal(model.Name, keyInFile(failure.Key, model.Name, keys), failure.Message), failure.Detail)
	}
	return actor, response, json.Unmarshal(response.Description, &actor)
}

// stagesOf returns the calls of a model, and the keys of their args in the file.
func stagesOf(file *pipefile.File, model string) (stages []*wire.StageArgs, keys []string) {
	for key, stage := range file.CallsOf(model) {
		_, method := stage.Target()
		stages, keys = append(stages, &wire.StageArgs{Method: method, Args: planner.ArgsOf(stage)}), append(keys, key)
	}
	return stages, keys
}

// keyInFile turns the key of a setting, as an actor names it, into its key in the pipeline file.
func keyInFile(key, model string, stageKeys []string) string {
	if rest, isArg := strings.CutPrefix(key, "stages."); isArg {
		number, arg, _ := strings.Cut(rest, ".")
		if n, err := strconv.Atoi(number); err == nil && n >= 0 && n < len(stageKeys) {
			return stageKeys[n] + "." + arg
		}
	}
	if key == "" {
		key = "actor"
	}
	return "models." + model + "." + key
}

// probe runs an actor briefly on a worker like those that it will be placed on.
func (l *leader) probe(ctx context.Context, model *planner.Model, workspace *rpc.Workspace, then *wire.Invocation) (*rpc.ProbeResponse, error) {
	return l.probeAs(ctx, model, controller.Identity(model), workspace, then)
}

func (l *leader) probeAs(ctx context.Context, model *planner.Model, id *wire.Identity, workspace *rpc.Workspace, then *wire.Invocation) (*rpc.ProbeResponse, error) {
	request := &rpc.ProbeRequest{Program: controller.Program(model, workspace), Identity: id, Then: then, TimeoutMs: model.StartTimeout.Milliseconds()}
	labels := &rpc.Command{On: model.On}
	var response *rpc.ProbeResponse
	// The tries outlast the time that it takes to notice a lost worker, or for a restarted one to register.
	err := retry.Policy{Tries: 7, Delay: l.config.LostAfter / 30, MaxDelay: l.config.LostAfter}.Do(ctx, func() error {
		err := errors.New("no worker that suits it is ready")
		for _, node := range readyNodes(l.state()) {
			if !labels.Selects(node.Labels) || model.Resources.GPUs > 0 && len(node.GPUs) == 0 {
				continue
			}
			if response, err = rpc.NewWorkerClient(l.peers.Conn(node.Address)).Probe(ctx, request); err == nil {
				break
			}
			err = fmt.Errorf("the worker %s: %w", node.Address, headclient.Plain(err))
		}
		return err
	})
	if err != nil && l.ctx.Err() != nil {
		return nil, errNotLeader
	} else if err != nil {
		return nil, status.Errorf(codes.Aborted, "cannot describe %s: %v", model.Name, err)
	}
	return response, nil
}
