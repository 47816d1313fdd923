package pipefile

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/suggest"
)

var (
	modelName  = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,63}$`)
	envName    = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	secretName = regexp.MustCompile(`(?i)(^|[^a-z])(token|key|secret|password)($|[^a-z])`)
)

// validate checks all that needs no description of an actor.
func (d *decoder) validate() {
	f := d.file
	if !isRunName(f.Name) {
		d.fail("name", "name %.60q cannot name a folder; use at most %d bytes, and no slash", f.Name, maxNameBytes)
	}
	if d.given["steps"] && f.Steps < 1 {
		d.fail("steps", "steps must be at least 1, not %d; leave it out, or set it to null, for one pass over the data", f.Steps)
	}
	d.inRange("steps", f.Steps, 0, maxSteps)
	d.inRange("max_staleness", f.MaxStaleness, 0, maxStaleness)
	d.inRange("checkpoint.every_steps", f.Checkpoint.EverySteps, 0, maxSteps)
	d.inRange("checkpoint.keep", f.Checkpoint.Keep, 1, maxSteps)
	d.inRange("retries.infrastructure", f.Retries.Infrastructure, 0, maxRetries)
	d.inRange("retries.user", f.Retries.User, 0, maxRetries)
	d.validateData(f.Data)
	d.validateModels()
	d.validateReport()
	d.validateFlow("flow", f.Flow)
	if f.Evaluation != nil {
		d.validateEvaluation(f.Evaluation)
	}
	d.validateGoals()
	for i, c := range f.Setup {
		key := settings.JoinKey("setup", i)
		if strings.TrimSpace(c.Run) == "" {
			d.fail(key+".run", "%s.run is empty; give a shell command", key)
		}
		d.inRange(key+".retries", c.Retries, 0, maxRetries)
		d.validateLabels(key+".on", c.On)
	}
}

func (d *decoder) validateReport() {
	report := d.file.Report
	d.inRange("report.print_every_steps", report.PrintEverySteps, 0, maxSteps)
	d.inRange("report.sample_every_steps", report.SampleEverySteps, 0, maxSteps)
	d.inRange("report.sample_rows", report.SampleRows, 1, maxSampleRows)
	if report.WandB != nil {
		d.validateWandB(report.WandB)
	}
	if p := d.file.Profile; p != nil {
		d.inRange("profile.skip_steps", p.SkipSteps, 0, maxSteps)
		d.inRange("profile.warm_up_steps", p.WarmUpSteps, 0, maxSteps)
		d.inRange("profile.active_steps", p.ActiveSteps, 1, maxSteps)
		d.inRange("profile.repeat", p.Repeat, 1, maxSteps)
		for _, name := range p.Models {
			d.oneOf("profile.models", "model", name, d.modelNames(func(Model) bool { return true })...)
		}
	}
}

// validateWandB refuses the names that the wandb client would, once the run had begun.
func (d *decoder) validateWandB(w *WandB) {
	const maxProject, maxTag, notInProject = 128, 64, `/\#?%:`
	if w.Mode != "" {
		d.oneOf("report.wandb.mode", "mode", w.Mode, "online", "offline")
	}
	switch key := "report.wandb.project"; {
	case strings.ContainsAny(w.Project, notInProject):
		d.fail(key, "Weights & Biases allows none of %s in a project's name; rename %q, and give a team as entity", notInProject, w.Project)
	case utf8.RuneCountInString(w.Project) > maxProject:
		d.fail(key, "Weights & Biases allows %d characters in a project's name; shorten it", maxProject)
	}
	for i, tag := range w.Tags {
		if length := utf8.RuneCountInString(tag); length == 0 || length > maxTag {
			d.fail(settings.JoinKey("report.wandb.tags", i), "Weights & Biases allows 1 to %d characters in a tag, and this one has %d", maxTag, length)
		}
	}
}

func isPrintable(name string) bool {
	return name != "" && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

func isRunName(name string) bool {
	return isPrintable(name) && len(name) <= maxNameBytes && !strings.Contains(name, "/") && name != "." && name != ".."
}

func (d *decoder) inRange(key string, value, least, most int) bool {
	switch {
	case value < least:
		d.fail(key, "%s must be at least %d, not %d", key, least, value)
	case value > most:
		d.fail(key, "%s is %d, above the limit of %d", key, value, most)
	default:
		return true
	}
	return false
}

func (d *decoder) oneOf(key, what, value string, choices ...string) {
	if !slices.Contains(choices, value) {
		d.fail(key, "unknown %s %.60q; %s", what, value, suggest.Hint(value, choices))
	}
}

func (d *decoder) validateModels() {
	if len(d.file.Models) == 0 {
		d.fail("models", "models is empty; write %s", examples["models"])
	}
	var total int64
	folded := map[string]Model{}
	for _, m := range d.file.Models {
		key := m.key()
		d.validateRewards(key, m)
		if !modelName.MatchString(m.Name) {
			d.fail(key, "%q cannot name a model; use up to 64 letters, digits, _ and -, and start with a letter", m.Name)
		}
		if other, ok := folded[strings.ToLower(m.Name)]; ok && other.Name == m.Name {
			d.fail(key, "%s has the name of %s, and a reward is a model too; rename one", key, other.key())
		} else if ok {
			d.fail(key, "the models %q and %q differ only in case, as their files would; rename one", other.Name, m.Name)
		}
		folded[strings.ToLower(m.Name)] = m

		replicas := d.inRange(key+".replicas", m.Replicas, 1, maxTotalRanks)
		if ranks := d.inRange(key+".ranks", m.Ranks, 1, maxTotalRanks); ranks && replicas && total <= maxTotalRanks {
			if total += int64(m.Replicas) * int64(m.Ranks); total > maxTotalRanks {
				d.fail(key+".replicas", "with %s the pipeline has %d ranks, above the limit of %d; use fewer replicas", m.Name, total, maxTotalRanks)
			}
		}
		if m.Trains && !m.Collective {
			d.fail(key+".collective", "%s trains, so its replicas are a collective; remove collective: false", m.Name)
		}
		if m.Python != "" && m.Actor.Kind != "python" && !m.Actor.isEngine() && d.sound(key+".actor") {
			d.fail(key+".python", "python names the interpreter of a Python actor, and %s is not one; remove the key", m.Name)
		}
		d.validateWeights(key, m)
		d.validateResources(key+".resources", m.Resources)
		d.validateEnv(key+".env", m.Env)
		d.validateLabels(key+".on", m.On)
	}
}

func (d *decoder) validateWeights(key string, m Model) {
	if m.WeightsFrom == "" {
		if m.Sync != "" && d.sound(key+".weights_from") {
			d.fail(key+".sync", "sync says how weights reach %s, which takes none; add weights_from, or remove sync", m.Name)
		}
		return
	}
	d.oneOf(key+".sync", "sync", m.Sync, "store", "channel")
	if m.Sync == "channel" && d.file.MaxStaleness > 0 {
		d.fail(key+".sync", "sync: channel moves only the newest weights, and max_staleness is %d; use sync: store, or max_staleness: 0", d.file.MaxStaleness)
	}
	key += ".weights_from"
	switch from := d.file.Model(m.WeightsFrom); {
	case m.Trains:
		d.fail(key, "%s trains, so it has weights of its own; put weights_from on the model that samples", m.Name)
	case m.WeightsFrom == m.Name:
		d.fail(key, "%s cannot take weights from itself; name the model that trains", m.Name)
	case from == nil:
		trainers := d.modelNames(func(other Model) bool { return other.Trains })
		hint := cmp.Or(suggest.Hint(m.WeightsFrom, trainers), "add a model with trains: true")
		d.fail(key, "unknown model %.60q in weights_from; %s", m.WeightsFrom, hint)
	case !from.Trains && d.sound(from.key()+".trains"):
		d.fail(key, "%s takes weights from %s, which does not train; add trains: true to %s", m.Name, from.Name, from.Name)
	}
}

func (d *decoder) modelNames(keep func(Model) bool) []string {
	var names []string
	for _, m := range d.file.Models {
		if keep(m) {
			names = append(names, m.Name)
		}
	}
	return names
}

func (d *decoder) validateResources(key string, r Resources) {
	d.validateShare(key+".gpus", r.GPUs, maxGPUsPerRank)
	d.validateShare(key+".cpus", r.CPUs, maxCPUsPerRank)
	if r.GPUs > 1 && r.GPUs != math.Trunc(r.GPUs) {
		d.fail(key+".gpus", "%s.gpus must be a whole number or a fraction below 1, not %v; use %v", key, r.GPUs, math.Ceil(r.GPUs))
	}
}

func (d *decoder) validateShare(key string, share float64, most int) {
	if share != 0 && (share < minShare || share > float64(most)) {
		d.fail(key, "%s must be 0, or from %v to %d, not %v", key, minShare, most, share)
	}
}

func (d *decoder) validateEnv(key string, env map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		switch at := settings.JoinKey(key, name); {
		case !envName.MatchString(name):
			d.fail(at, "%q cannot name an environment variable; use letters, digits and _", name)
		case strings.HasPrefix(name, "CALLBOARD_"):
			d.fail(at, "%s cannot be set in env, since names that start with CALLBOARD_ are Callboard's own; remove it", name)
		case secretName.MatchString(name):
			d.fail(at, "%s looks like a secret, and the pipeline is copied to the run folder; set it in the worker's environment", name)
		}
	}
}

func (d *decoder) validateLabels(key string, labels map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if !isPrintable(name) || strings.Contains(name, "=") {
			d.fail(settings.JoinKey(key, name), "%q cannot name a label; write labels as {name: value}", name)
		}
	}
}
