package simulation

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner"
)

const (
	stageDeadline = 2 * time.Minute
	weightBytes   = 1 << 20
	roomyStore    = 1 << 30
)

var tokens = batching.Type{Kind: batching.Ragged, DType: batching.I64}

// scenario is a pipeline and the cluster that it runs on.
type scenario struct {
	plan          *planner.Plan
	workers, gpus int
	// keptOneIn is how rarely the stage that expands keeps a row, or 0 if there is none.
	keptOneIn uint64
	// storeSize is in bytes, of which a version of some weights, like any other frame, takes weightBytes.
	storeSize int64
	// largeWeights makes each frame 128 times as large.
	largeWeights bool
	// givesUp means that a stage may go on without some rows.
	givesUp bool
	// unfit says which groups a method that drops cannot take.
	unfit func(group uint64) bool
}

// draft is a pipeline file in the making. Every method writes at most one column, which is named after it.
type draft struct {
	dice
	file    pipefile.File
	actors  map[string]spec.Actor
	records int64
	// parts is for data of several paths.
	parts []planner.Part
}

func newDraft(d dice) *draft {
	return &draft{dice: d, actors: map[string]spec.Actor{}, records: int64(d.from(1, 9)), file: pipefile.File{
		Name: "simulated", Seed: d.Uint64(), Steps: d.from(2, 5),
		Data:       pipefile.Data{Files: pipefile.Files{Paths: []pipefile.DataPath{{Path: "data.jsonl"}}}, PromptsPerStep: d.from(1, 3), SamplesPerPrompt: d.from(1, 2), Shuffle: true},
		Checkpoint: pipefile.Checkpoint{EverySteps: d.from(0, 3), Keep: d.from(1, 2), Interval: time.Duration(d.from(0, 2)) * 40 * ms},
		Retries:    pipefile.Retries{Infrastructure: 20, User: 10},
	}}
}

func (d *draft) model(m pipefile.Model) {
	m.Collective, m.StartTimeout, m.Spread = m.Collective || m.Trains, stageDeadline, d.oneIn(2)
	if m.Colocate != "" {
		m.Resources.GPUs = 1
	}
	d.file.Models = append(d.file.Models, m)
	d.actors[m.Name] = spec.Actor{Concurrency: d.from(1, 2), Hooks: []spec.Hook{
		spec.Checkpoints, spec.ExportsWeights, spec.ImportsWeights, spec.SendsWeights, spec.ReceivesWeights, spec.Offloads,
	}}
}

func (d *draft) stage(model string, method spec.Method, inputs ...string) {
	method.Takes = spec.Columns
	for _, name := range inputs {
		name, optional := strings.CutSuffix(name, "?")
		method.Inputs = append(method.Inputs, spec.Column{Name: name, Type: tokens, Optional: optional})
	}
	stage := pipefile.Stage{Call: model + "." + method.Name, Name: model + "." + method.Name, Route: pick(d.dice, "split", "stride", "balance"), Deadline: stageDeadline}
	if !method.Mutates {
		method.Returns, method.Outputs = spec.Columns, []spec.Column{{Name: method.Name}}
		if d.oneIn(12) {
			stage.Route = "broadcast"
		} else if d.oneIn(4) && !d.file.Model(model).Collective {
			stage.Route, stage.BalanceBy = "queue", inputs[:d.from(0, 1)]
		}
	}
	if !method.Mutates && method.Scope != spec.BatchScope && d.oneIn(3) {
		stage.MicroBatchRows, stage.MicroBatchTokens = d.from(0, 2), pick(d.dice, 0, 8)
	}
	actor := d.actors[model]
	actor.Methods = append(actor.Methods, method)
	d.actors[model] = actor
	d.file.Flow = append(d.file.Flow, stage)
}

// repeat puts the last stages in a loop.
func (d *draft) repeat(stages int, until string) {
	first := len(d.file.Flow) - stages
	d.file.Flow = append(d.file.Flow[:first:first], pipefile.Stage{Repeat: d.file.Flow[first:], Until: until, MaxTurns: d.from(1, 3)})
}

// evaluate runs the first stage, and perhaps a training model, on held-out data.
func (d *draft) evaluate(trainer string) {
	flow := d.file.Flow
	d.file.Flow = flow[:1:1]
	if d.oneIn(2) {
		d.stage(trainer, spec.Method{Name: "inspect"}, "generate")
	}
	d.file.Evaluation = &pipefile.Evaluation{EverySteps: d.from(0, 2), AtStart: d.oneIn(3), Data: d.file.Data.Files, Prompts: 2, SamplesPerPrompt: 1, Flow: d.file.Flow}
	d.file.Flow = flow
}

func (d *draft) compile() *planner.Plan {
	plan, err := planner.Compile(&d.file, planner.Facts{Actors: maps.Clone(d.actors), Inspect: func(reader planner.Model) (planner.Inspection, error) {
		if reader.Name == "_data" && d.parts != nil {
			return planner.Inspection{Records: d.records, Parts: d.parts, Columns: []spec.Column{{Name: "read", Type: tokens}}}, nil
		}
		return planner.Inspection{Records: d.records, Columns: []spec.Column{{Name: "read", Type: tokens}}}, nil
	}})
	if err != nil {
		panic(err)
	}
	return plan
}

// drawScenario returns a seed's pipeline, after any adjustments to its file.
func drawScenario(seed uint64, adjustments ...func(*draft)) *scenario {
	d := newDraft(newDice(seed, 0))
	s := &scenario{workers: d.from(1, 4)}
	ranks := func() int { return pick(d.dice, 1, 1, 2) }
	colocate, sync := pick(d.dice, "", "shared"), pick(d.dice, "store", "store", "channel")
	if sync == "store" {
		d.file.MaxStaleness = d.from(0, 2)
	}
	if d.oneIn(6) {
		d.file.Steps = 0
	}

	policy := pipefile.Model{Name: "policy", Replicas: d.from(1, 3), Ranks: ranks(), Collective: d.oneIn(6), WeightsFrom: "trainer", Sync: sync, Colocate: colocate}
	trains := !d.oneIn(8)
	if !trains {
		policy.WeightsFrom, policy.Sync, d.file.MaxStaleness = "", "", 0
	}
	if d.model(policy); trains {
		d.model(pipefile.Model{Name: "trainer", Replicas: d.from(1, 2), Ranks: ranks(), Trains: true, Colocate: colocate})
	}
	d.model(pipefile.Model{Name: "reward", Replicas: d.from(1, 3), Ranks: 1})
	var columns []string
	add := func(model string, method spec.Method, inputs ...string) {
		d.stage(model, method, inputs...)
		columns = append(columns, method.Name)
	}
	add("policy", spec.Method{Name: "generate"}, "read")
	if d.oneIn(5) {
		add("policy", spec.Method{Name: "act"}, "generate", "observe?")
		add("reward", spec.Method{Name: "observe"}, "act", "observe?")
		d.repeat(2, pick(d.dice, "", "act", "observe", "observe"))
	}
	if d.oneIn(3) {
		s.keptOneIn = pick[uint64](d.dice, 1, 2, 4)
		add("reward", spec.Method{Name: "expand", Expands: true}, columns[len(columns)-1])
		d.file.Flow[len(d.file.Flow)-1].RefillRounds = d.from(0, 2)
	}
	if d.oneIn(3) {
		d.model(pipefile.Model{Name: "reference", Replicas: 2, Ranks: 1, Collective: true, Colocate: pick(d.dice, "", colocate)})
		add("reference", spec.Method{Name: "log_probs"}, "generate")
	}
	if d.oneIn(5) {
		add("policy", spec.Method{Name: "rescore"}, columns[len(columns)-1])
	}
	add("reward", spec.Method{Name: "score", Scope: pick(d.dice, spec.RowScope, spec.RowScope, spec.GroupScope, spec.BatchScope)}, "read", "generate")
	if trains {
		d.train(add, &columns, ranks, colocate)
	}

	for _, adjust := range adjustments {
		adjust(d)
	}
	s.plan, s.storeSize = d.compile(), pick[int64](d.dice, roomyStore, weightBytes*int64(d.file.MaxStaleness+2))
	if colocate != "" {
		widest := slices.MaxFunc(s.plan.Models, func(a, b planner.Model) int { return a.Replicas*a.Ranks - b.Replicas*b.Ranks })
		s.gpus = (widest.Replicas*widest.Ranks+s.workers-1)/s.workers + d.from(0, 2)
		s.gpus += s.gpus % 2 * min(s.gpus-1, 1) // a replica that fits on one node must be on one
	}
	return s
}

// train adds the stages of training models, and of those that take their weights.
func (d *draft) train(add func(string, spec.Method, ...string), columns *[]string, ranks func() int, colocate string) {
	trainers := []string{"trainer"}
	if d.oneIn(4) {
		d.model(pipefile.Model{Name: "critic", Replicas: d.from(1, 2), Ranks: 1, Trains: true, Colocate: pick(d.dice, "", colocate)})
		trainers = append(trainers, "critic")
	}
	if d.oneIn(3) {
		add(pick(d.dice, trainers...), spec.Method{Name: "before"}, "generate")
	}
	if d.oneIn(5) {
		judge := pipefile.Model{Name: "judge", Replicas: d.from(1, 2), Ranks: ranks(), WeightsFrom: pick(d.dice, trainers...), Sync: "store", Colocate: pick(d.dice, "", colocate)}
		if d.file.MaxStaleness == 0 && d.oneIn(2) {
			judge.Sync = "channel"
		}
		d.model(judge)
		add("judge", spec.Method{Name: "judge"}, pick(d.dice, "read", "generate"))
	}
	for _, trainer := range trainers {
		d.stage(trainer, spec.Method{Name: "train", Mutates: true}, *columns...)
	}
	if d.oneIn(4) {
		d.stage(pick(d.dice, trainers...), spec.Method{Name: "after"}, "score")
	}

	if d.oneIn(4) {
		d.evaluate(pick(d.dice, trainers...))
	}
}

// children returns how many rows the stage that expands makes of one.
func (s *scenario) children(row uint64) int {
	if row%s.keptOneIn != 0 {
		return 0
	}
	return 1 + int(row>>8%2)
}
