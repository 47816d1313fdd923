package pipefile

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/suggest"
)

// examples shows each required key in use.
var examples = map[string]string{
	"version": fmt.Sprintf("version: %d", Version),
	"data":    "data: {path: FILE}",
	"path":    "path: FILE",
	"models":  "models: {NAME: {actor: builtin:NAME}}",
	"actor":   "actor: builtin:NAME, go:DIR:Type, exec:BINARY:Type or python:FILE_OR_MODULE:Name",
	"rewards": "rewards: {NAME: {actor: builtin:NAME, weight: 1}}",
	"flow":    "flow: [{call: MODEL.METHOD}]",
	"call":    "call: MODEL.METHOD",
	"metric":  "metric: eval/reward/mean",
	"run":     "run: SHELL COMMAND",
}

// sections gives each section's place in the file.
var sections = []struct {
	reflect.Type
	key string
}{
	{reflect.TypeFor[File](), ""},
	{reflect.TypeFor[Data](), "data"},
	{reflect.TypeFor[Model](), "models.NAME"},
	{reflect.TypeFor[Resources](), "models.NAME.resources"},
	{reflect.TypeFor[Stage](), "flow.INDEX"},
	{reflect.TypeFor[Checkpoint](), "checkpoint"},
	{reflect.TypeFor[StopWhen](), "stop_when"},
	{reflect.TypeFor[Report](), "report"},
	{reflect.TypeFor[WandB](), "report.wandb"},
	{reflect.TypeFor[Profile](), "profile"},
	{reflect.TypeFor[Evaluation](), "evaluation"},
	{reflect.TypeFor[Files](), "evaluation.data"},
	{dataPathType, "data.path.INDEX"},
	{reflect.TypeFor[Retries](), "retries"},
	{reflect.TypeFor[Command](), "setup.INDEX"},
}

// refuseKey reports an unknown key of a section. It returns the section's key that it stands for, if there is one.
func (d *decoder) refuseKey(n *node, parent string, section reflect.Type) (meant string) {
	advice, meant := adviseOnKey(n.key, parent, section)
	if found := knownBelow(n, n.key); meant == "" && len(found) > 0 {
		for _, each := range found {
			d.found = append(d.found, each.node.at.errorf("unknown key %q%s; %s", each.key, inSection(parent), each.advice(each.node.key)))
		}
		return ""
	}
	d.found = append(d.found, n.at.errorf("unknown key %q%s; %s", n.key, inSection(parent), advice))
	return meant
}

// adviseOnKey returns the likely fix for an unknown key, and the section's key
// that it stands for, if there is one.
func adviseOnKey(key, parent string, section reflect.Type) (advice, meant string) {
	known := keysOf(section)
	if section == reflect.TypeFor[File]() {
		known = append(known, extendsKey, varsKey)
	}
	if section == reflect.TypeFor[Reward]() {
		section = reflect.TypeFor[Model]()
	} else if section == reflect.TypeFor[Model]() && slices.Contains(keysOf(reflect.TypeFor[Reward]()), key) {
		return "it belongs to one of a model's rewards, at models.NAME.rewards.NAME." + key, ""
	}
	var here string
	var homes []string
	for _, s := range sections {
		if s.Type == section {
			here = s.key
		} else if slices.Contains(keysOf(s.Type), key) {
			homes = append(homes, settings.JoinKey(s.key, key))
		}
	}
	other := findOtherName(settings.JoinKey(parent, key))
	hint := suggest.Hint(key, known)
	for _, name := range known {
		switch {
		case other == nil && hint == suggest.Hint(name, known):
			return hint, name
		case other == nil || other.home != inFile || other.ours != settings.JoinKey(here, name):
		case other.note == "":
			return suggest.Hint(name, known), name
		default:
			return other.advice(key), name
		}
	}
	switch {
	case other != nil:
		return other.advice(key), ""
	case len(homes) > 0 && !strings.Contains(homes[0], "."):
		return "it belongs at the top level, so check its indentation", ""
	case len(homes) > 0:
		return "it belongs at " + strings.Join(homes, " or "), ""
	case here == "models.NAME":
		hint += " (an actor's own settings go under config)"
	case here == "flow.INDEX":
		hint += " (a method's own settings go under args)"
	}
	return hint, ""
}

// sectionFix advises on a single value or a list that stands for a section.
func sectionFix(section reflect.Type, fields []Field) string {
	for _, f := range fields {
		if f.Required || f.Key == "call" || f.Key == "actor" {
			return fmt.Sprintf("write {%s: ...}", f.Key)
		}
	}
	return "its keys are " + strings.Join(keysOf(section), ", ")
}
