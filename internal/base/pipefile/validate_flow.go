package pipefile

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/suggest"
)

// repeatKeys are the keys of a stage that repeats others. A call takes all but these.
var repeatKeys = []string{"repeat", "until", "max_turns"}

func (d *decoder) validateFlow(key string, flow []Stage) {
	calls := 0
	eachCall(key, flow, func(string, Stage) bool { calls++; return true })
	switch {
	case len(flow) == 0:
		d.fail(key, "%s has no stages; write %s", key, examples["flow"])
	case calls > maxStages:
		d.fail(key, "%s has %d stages, above the limit of %d", key, calls, maxStages)
		return
	}
	for i, s := range flow {
		if at := settings.JoinKey(key, i); d.given[at+".repeat"] {
			d.validateRepeat(at, s)
		}
	}
	named := map[string]string{}
	eachCall(key, flow, func(key string, s Stage) bool {
		d.validateStage(key, s)
		if first, ok := named[s.Name]; ok && s.Name != "" {
			d.fail(key+".name", "%s is already named %.60q; give each stage a name of its own", first, s.Name)
		} else if (!isPrintable(s.Name) || len(s.Name) > maxKeyBytes) && d.sound(key+".call") {
			d.fail(key+".name", "%.60q cannot name a stage; use one line of at most %d bytes", s.Name, maxKeyBytes)
		}
		named[s.Name] = key
		return true
	})
}

func (d *decoder) validateRepeat(key string, s Stage) {
	if len(s.Repeat) == 0 {
		d.fail(key, "%s.repeat has no stages; write repeat: [{call: MODEL.METHOD}]", key)
	}
	for _, name := range keysOf(reflect.TypeFor[Stage]()) {
		if d.given[settings.JoinKey(key, name)] && !slices.Contains(repeatKeys, name) {
			d.fail(settings.JoinKey(key, name), "%s has both repeat and %s; put %[2]s on one of the stages that repeat", key, name)
		}
	}
	if !d.given[key+".max_turns"] {
		d.fail(key+".max_turns", "%s.max_turns is missing; beside repeat, say how many turns a row may take at most", key)
	}
	d.inRange(key+".max_turns", s.MaxTurns, 1, maxTurns)
	for i := range s.Repeat {
		if inner := settings.JoinKey(key+".repeat", i); d.given[inner+".repeat"] {
			d.fail(inner, "a repeat cannot hold another; list its stages in the outer one")
		} else if s.Repeat[i].Uses != "" {
			d.fail(inner+".uses", "an episode takes all of its turns in one call; list the stage outside the repeat")
		}
	}
}

func (d *decoder) validateStage(key string, s Stage) {
	if !d.given[key+".call"] {
		d.fail(key+".call", "%s.call is missing; add %s", key, examples["call"])
	}
	d.validateCall(key+".call", s)
	d.validateSum(key, s)
	d.validateUses(key, s)
	for _, name := range repeatKeys[1:] {
		if d.given[settings.JoinKey(key, name)] {
			d.fail(settings.JoinKey(key, name), "%s belongs beside repeat, as in {repeat: [STAGES], until: done, max_turns: 4}; check its indentation", name)
		}
	}
	d.validateRoute(key, s)
	if s.Cast != "" {
		d.oneOf(key+".cast", "cast", s.Cast, "f16", "bf16")
	}
	d.oneOf(key+".on_deadline", "policy", string(s.OnDeadline), string(Retry), string(Fail), string(DropGroup), string(UseDefaults))
	d.oneOf(key+".on_error", "policy", string(s.OnError), string(Fail), string(DropGroup), string(UseDefaults))
	if len(s.Defaults) > 0 && s.OnDeadline != UseDefaults && s.OnError != UseDefaults && d.sound(key+".on_deadline") && d.sound(key+".on_error") {
		d.fail(key+".defaults", "defaults have no effect with on_deadline: %s and on_error: %s; set one of them to default, or remove the defaults", s.OnDeadline, s.OnError)
	}
	d.inRange(key+".refill_rounds", s.RefillRounds, 0, maxRefills)
	d.validateRenames(key+".inputs", s.Inputs)
	d.validateRenames(key+".outputs", s.Outputs)
	d.validateDistinctOutputs(key+".outputs", s.Outputs)
}

func (d *decoder) validateRoute(key string, s Stage) {
	d.oneOf(key+".route", "route", s.Route, "split", "stride", "balance", "broadcast", "queue")
	d.inRange(key+".micro_batch_rows", s.MicroBatchRows, 0, MaxRows)
	d.inRange(key+".micro_batch_tokens", s.MicroBatchTokens, 0, maxTokenBudget)
	if countsTokens := s.Route == "balance" || s.Route == "queue" || s.MicroBatchTokens > 0; len(s.BalanceBy) > 0 && !countsTokens && d.sound(key+".route") {
		d.fail(key+".balance_by", "balance_by has no effect on the %s route; add route: balance, or remove it", s.Route)
	}
	for j, column := range s.BalanceBy {
		if slices.Index(s.BalanceBy, column) < j {
			d.fail(key+".balance_by", "balance_by names %.60q twice; keep one", column)
		}
	}
}

func (d *decoder) validateCall(key string, s Stage) {
	model, method := s.Target()
	switch {
	case model == "" || !identifier.MatchString(method):
		d.fail(key, "%s must be MODEL.METHOD, as in reward.score, not %.80q", key, s.Call)
	case d.file.Model(model) == nil && len(d.file.Models) > 0:
		names := d.modelNames(func(Model) bool { return true })
		d.fail(key, "unknown model %.60q in %.80s; %s", model, s.Call, suggest.Hint(model, names))
	}
}

func (d *decoder) validateRenames(key string, renames map[string]string) {
	for _, from := range slices.Sorted(maps.Keys(renames)) {
		if from == "" || renames[from] == "" && !strings.HasSuffix(key, ".inputs") {
			d.fail(settings.JoinKey(key, from), "%s has an empty column name; write {METHOD_COLUMN: PIPELINE_COLUMN}", key)
		}
	}
}

func (d *decoder) validateDistinctOutputs(key string, outputs map[string]string) {
	writer := map[string]string{}
	for _, from := range slices.Sorted(maps.Keys(outputs)) {
		to := outputs[from]
		if other, ok := writer[to]; ok {
			d.fail(settings.JoinKey(key, from), "the outputs %q and %q are both renamed to %.60q; give each a name of its own", other, from, to)
		}
		writer[to] = from
	}
}
