// Schemagen writes the JSON Schema of a pipeline file. Keys and types come
// from package pipefile's yaml tags, descriptions from its doc comments, choices and
// ranges from its validation, and defaults from what it makes of two small files.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/pipefile"
)

type schema = map[string]any

func main() {
	for _, path := range os.Args[1:] {
		if err := write(path); err != nil {
			log.Fatal(err)
		}
	}
}

func write(path string) error {
	source, err := readSource()
	if err != nil {
		return err
	}
	defaults, err := fixedDefaults()
	if err != nil {
		return err
	}
	g := generator{source: source, defaults: defaults, definitions: schema{}}
	root := g.section(reflect.TypeFor[pipefile.File]())
	g.allowComposing(root)
	maps.Copy(root, schema{"$schema": "http://json-schema.org/draft-07/schema#", "title": "Callboard pipeline", "definitions": g.definitions})
	root["properties"].(schema)["version"] = schema{"description": "The version of the file format.", "const": pipefile.Version}
	text, err := json.MarshalIndent(root, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o666)
}

type generator struct {
	source      *source
	defaults    map[string]any
	definitions schema
}

func (g generator) section(t reflect.Type) schema {
	properties, keys := schema{}, pipefile.FieldsOf(t)
	section := schema{"type": []string{"object"}, "properties": properties, "additionalProperties": false}
	var required []string
	isReward := t == reflect.TypeFor[pipefile.Reward]()
	for _, k := range keys {
		if isReward && k.Key == "rewards" {
			continue
		}
		value := g.value(k.Type, k)
		if k.Required || isReward && k.Key == "actor" {
			required = append(required, k.Key)
		} else {
			allowNull(value)
		}
		if text := g.source.describe(k, keys); text != "" {
			value["description"] = text
		}
		if fixed, ok := g.defaults[k.ID]; ok {
			value["default"] = fixed
		}
		properties[k.Key] = value
	}
	if required != nil {
		section["required"] = required
	}
	if t == reflect.TypeFor[pipefile.Stage]() {
		section["if"], section["then"], section["else"] = schema{"required": []string{"repeat"}}, schema{"required": []string{"max_turns"}}, schema{"required": []string{"call"}}
	}
	if t == reflect.TypeFor[pipefile.Model]() {
		section["if"] = schema{"required": []string{"rewards"}, "properties": schema{"rewards": ofType("object")}}
		section["then"] = schema{"properties": schema{"rewards": true}, "additionalProperties": ofType("null")}
		section["else"] = schema{"required": []string{"actor"}, "properties": schema{"actor": ofType("string")}}
	}
	return section
}

// allowNull adds the value that restores a key's default.
func allowNull(value schema) schema {
	if choices, ok := value["enum"].([]any); ok {
		value["enum"] = append(choices, nil)
	} else {
		value["type"] = append(value["type"].([]string), "null")
	}
	return value
}

func ofType(types ...string) schema { return schema{"type": types} }

// spelled is for a value that may also be written as text, in the form of a pattern.
func spelled(pattern, advice string, types ...string) schema {
	return schema{"type": append(types, "string"), "pattern": pattern, "patternErrorMessage": advice}
}

// An editor's YAML takes 10_000 for text.
const groupedDigits = `^[-+]?[0-9]+(_[0-9]+)+(\.[0-9_]*)?$`

func (g generator) value(t reflect.Type, k pipefile.Field) schema {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[time.Duration]():
		return spelled(`^ *([0-9.]+ *(ns|us|µs|ms|s|m|h) *)+$`, "Give a unit, as in 30s, 10m or 2h.")
	case t == reflect.TypeFor[pipefile.ActorRef]():
		return spelled(`^(builtin:[A-Za-z0-9_.-]+|(go|exec|python):.+:[^:]+)$`, "Write builtin:NAME, go:DIR:Type, exec:BINARY:Type or python:FILE_OR_MODULE:Name.")
	case t == reflect.TypeFor[[]pipefile.Model](), t == reflect.TypeFor[[]pipefile.Reward]():
		return schema{"type": []string{"object"}, "minProperties": 1, "additionalProperties": allowNull(g.section(t.Elem()))}
	case t == reflect.TypeFor[[]pipefile.DataPath]():
		item := g.section(t.Elem())
		item["type"] = []string{"object", "string", "number", "boolean"}
		return schema{"type": []string{"array", "string", "number"}, "items": item}
	case k.Bytes:
		size := spelled(`^(0|[0-9]+(\.[0-9]+)? ?[A-Za-z]+)$`, "Give a unit, as in 512MiB or 16GiB.", "integer")
		size["minimum"], size["maximum"] = 0, 0
		return size
	case kind == reflect.Pointer:
		return g.value(t.Elem(), k)
	case kind == reflect.Struct:
		return g.section(t)
	case kind == reflect.Slice && t.Elem().Kind() == reflect.String:
		return schema{"type": []string{"array", "string", "number"}, "items": g.value(t.Elem(), k)}
	case kind == reflect.Slice:
		return schema{"type": []string{"array"}, "items": g.reference(t.Elem())}
	case kind == reflect.Map && t.Elem().Kind() == reflect.String:
		return schema{"type": []string{"object"}, "additionalProperties": allowNull(g.value(t.Elem(), pipefile.Field{}))}
	case kind == reflect.Map:
		return ofType("object")
	case kind == reflect.String && g.source.choices[k.ID] != nil:
		return schema{"enum": slices.Clone(g.source.choices[k.ID])}
	case kind == reflect.String:
		return ofType("string", "number", "boolean") // any scalar is read as it was typed
	case kind == reflect.Bool:
		boolean := spelled(`^([YyNnTtFf01]|[Yy][Ee][Ss]|[Nn][Oo]|[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee])$`, "Write true or false.", "boolean", "integer")
		boolean["minimum"], boolean["maximum"] = 0, 1
		return boolean
	case kind == reflect.Float64, kind == reflect.Uint64:
		number := spelled(groupedDigits, "Write a number.", map[reflect.Kind]string{reflect.Float64: "number", reflect.Uint64: "integer"}[kind])
		if k.ID != "Reward.Weight" && k.Type.Kind() != reflect.Pointer { // a bound may be negative too
			number["minimum"] = 0
		}
		return number
	case kind == reflect.Int:
		number := spelled(groupedDigits, "Write a whole number.", "integer")
		if bounds, ok := g.source.ranges[k.ID]; ok {
			number["minimum"], number["maximum"] = bounds[0], bounds[1]
		}
		return number
	}
	panic(fmt.Sprintf("%s has the type %s, which the schema's generator must be taught", k.ID, t))
}

// reference defines a list's items once, since stages hold stages.
func (g generator) reference(t reflect.Type) schema {
	if _, begun := g.definitions[t.Name()]; !begun {
		g.definitions[t.Name()] = nil
		g.definitions[t.Name()] = g.section(t)
	}
	return schema{"$ref": "#/definitions/" + t.Name()}
}
