package head

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/suggest"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// pinner gathers a submission's pins from the client and the workers.
type pinner struct {
	runfolder.Pins
	workDir string
	// commits are those on the hub that the data must keep to, by its key.
	commits map[string]map[string]string
}

func newPinner(request *rpc.SubmitRequest, workDir string, code map[string]string) *pinner {
	p := &pinner{workDir: workDir, Pins: runfolder.Pins{
		Release: wire.ThisBuild().Release, Archive: request.Bundle,
		Code: map[string]string{}, Data: map[string]runfolder.DataPin{}, Models: map[string]runfolder.ModelPin{},
	}}
	p.addCode(code)
	for dir, binary := range request.Binaries { // each build has another path
		if digest, ok := p.Code[p.relative(binary)]; ok {
			delete(p.Code, p.relative(binary))
			p.Code["go:"+p.relative(dir)] = digest
		}
	}
	return p
}

// keepCommits has data on the hub read as it was for the newest of a run's checkpoints, wherever its branches have moved since.
func (p *pinner) keepCommits(out string, past *runfolder.Past) {
	if past == nil || len(past.Checkpoints) == 0 {
		return
	}
	if before, _ := runfolder.ReadPins(out, past.Checkpoints[len(past.Checkpoints)-1].Attempt); before != nil { // pinChanges reports one that is missing
		p.commits = commitsOf(before)
	}
}

func commitsOf(pins *runfolder.Pins) map[string]map[string]string {
	commits := map[string]map[string]string{}
	for key, data := range pins.Data {
		commits[key] = data.Commits
	}
	return commits
}

// keepToCheck does the same for the data that an earlier check has found, if there was one, and returns that.
func (p *pinner) keepToCheck(data string) *runfolder.Pins {
	var checked runfolder.Pins
	if json.Unmarshal([]byte(data), &checked.Data) == nil {
		p.commits = commitsOf(&checked)
	}
	return &checked
}

// answerCheck refuses other data, and names other code, as the resume that is checked would.
func (p *pinner) answerCheck(plan string, request *rpc.SubmitRequest) (*rpc.SubmitResponse, error) {
	data, _ := json.Marshal(p.Data) // it holds only text and numbers
	response := &rpc.SubmitResponse{Plan: plan, Data: string(data)}
	if !request.Resume {
		return response, nil
	}
	if past, _ := runfolder.ReadPast(request.Out); past != nil && len(past.Checkpoints) > 0 {
		changes, err := pinChanges(request.Out, past, &p.Pins, request.NewData)
		if err != nil {
			return nil, invalid(err)
		}
		response.Changes = strings.Join(changes, "; ")
	}
	return response, nil
}

// relative keeps a project that has moved from looking changed.
func (p *pinner) relative(path string) string {
	if inside, err := filepath.Rel(p.workDir, path); err == nil && filepath.IsLocal(inside) {
		return inside
	}
	return path
}

func (p *pinner) addCode(digests map[string]string) {
	for path, digest := range digests {
		p.Code[p.relative(path)] = digest
	}
}

func (p *pinner) addModel(name string, probed *rpc.ProbeResponse) {
	p.addCode(probed.GetModules())
	p.Models[name] = runfolder.ModelPin{Packages: probed.GetPackages(), BaseModel: probed.GetBaseModel(), HubRevision: probed.GetHubRevision()}
}

// addPlan records the data, and gives the plan the base models that its actors must find.
func (p *pinner) addPlan(plan *planner.Plan) {
	pin := func(data planner.Data) runfolder.DataPin {
		return runfolder.DataPin{Path: data.Path, Records: data.Records, Digest: data.Digest, Commits: data.Commits}
	}
	if !plan.OnlyEvaluates() {
		p.Data["data"] = pin(plan.Data)
	}
	if plan.Evaluation != nil {
		p.Data["evaluation.data"] = pin(plan.Evaluation.Data)
	}
	for i, model := range plan.Models {
		plan.Models[i].BaseModel = p.Models[model.Name].BaseModel
	}
}

// dataChanges describes each dataset that both have, and that differs.
func dataChanges(before, after *runfolder.Pins) (changes []string) {
	for _, key := range slices.Sorted(maps.Keys(after.Data)) {
		was, had := before.Data[key]
		is := after.Data[key]
		if !had || sameData(was.Digest, is.Digest) {
			continue
		}
		change := fmt.Sprintf("%s.path (%s) has changed", key, is.Path)
		if was.Records != is.Records {
			change += fmt.Sprintf(" from %d records to %d", was.Records, is.Records)
		}
		changes = append(changes, change)
	}
	return changes
}

// sameData compares the reader's digests: FILES, or FILES/COLUMNS/VALUES where it reads only the columns that the flow needs.
func sameData(a, b string) bool {
	x, y := strings.Split(a, "/"), strings.Split(b, "/")
	return a == b || len(x) == 3 && len(y) == 3 && x[0] == y[0] && x[1] != y[1]
}

// otherChanges has a line for each kind of thing that differs, but for the data.
func otherChanges(before, after *runfolder.Pins) (lines []string) {
	add := func(what string, changes []string) {
		if len(changes) > 0 {
			lines = append(lines, what+": "+suggest.Some(changes))
		}
	}
	var edited, others, packages, models []string
	for _, path := range differingKeys(before.Code, after.Code) {
		switch {
		case before.Code[path] == "":
			others = append(others, path+" (new)")
		case after.Code[path] == "":
			others = append(others, path+" (gone)")
		default:
			edited = append(edited, path)
		}
	}
	if before.Release != after.Release {
		packages = append(packages, fmt.Sprintf("Callboard %s -> %s", before.Release, after.Release))
	}
	differ := func(was, is string) bool { return was != "" && is != "" && was != is }
	for _, name := range slices.Sorted(maps.Keys(after.Models)) {
		was, is := before.Models[name], after.Models[name]
		if differ(was.BaseModel, is.BaseModel) {
			models = append(models, name+" (its folder's files)")
		} else if differ(was.HubRevision, is.HubRevision) {
			models = append(models, fmt.Sprintf("%s (revision %.12s -> %.12s)", name, was.HubRevision, is.HubRevision))
		}
		for _, key := range differingKeys(was.Packages, is.Packages) {
			change := fmt.Sprintf("%s %s -> %s", key, cmp.Or(was.Packages[key], "(none)"), cmp.Or(is.Packages[key], "(none)"))
			if len(was.Packages) > 0 && len(is.Packages) > 0 && !slices.Contains(packages, change) {
				packages = append(packages, change)
			}
		}
	}
	add("changed code", append(edited, others...))
	add("changed packages", packages)
	add("changed base models", models)
	return lines
}

func differingKeys(a, b map[string]string) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return a[key] == b[key] })
}
