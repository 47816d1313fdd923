package controller

import (
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// Program returns what a worker runs for a model.
func Program(model *planner.Model, workspace *rpc.Workspace) *rpc.Program {
	return &rpc.Program{Kind: model.Kind, Path: model.Path, Python: model.Python, Env: model.Env, Workspace: workspace, BaseModel: model.BaseModel}
}

// Workspace returns what a worker needs before it can start a run's actors.
func Workspace(spec *history.Spec) *rpc.Workspace {
	workspace := &rpc.Workspace{Key: spec.Key, Dir: spec.Plan.Dir, Bundle: spec.Bundle}
	if spec.Out != "" {
		workspace.Witness, workspace.BundleFile = runfolder.Witness(spec.Out), runfolder.BundleFile(spec.Out, spec.Bundle)
		workspace.Out, workspace.LogDir = spec.Out, runfolder.LogDir(spec.Out)
	}
	for _, command := range spec.Plan.Setup {
		workspace.Setup = append(workspace.Setup, &rpc.Command{Shell: command.Run, On: command.On, Retries: int32(command.Retries), TimeoutMs: command.Timeout.Milliseconds()})
	}
	return workspace
}
