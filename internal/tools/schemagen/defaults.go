package main

import (
	"maps"
	"reflect"
	"time"

	"github.com/callboard/callboard/internal/base/pipefile"
)

// These have every section, and differ in all that they give and in all that defaults depend on.
var samples = map[string]string{
	"/a/a.yaml": `{version: 1, data: {path: a}, models: {r: {rewards: {a: {actor: "builtin:a", trains: true}}}}, flow: [{call: a.a}],
evaluation: {data: {path: a}, flow: [{call: a.a}]}, profile: {}, setup: [{run: a}], report: {wandb: {project: a}}}`,
	"/b/b.yaml": `{version: 1, data: {path: b}, models: {r: {rewards: {b: {actor: "builtin:b"}}}}, flow: [{call: b.b}],
evaluation: {data: {path: b}, flow: [{call: b.b}]}, profile: {}, setup: [{run: b}], report: {wandb: {project: b}}}`,
}

// fixedDefaults returns, by TYPE.FIELD, the values other than zero that all samples end up with.
func fixedDefaults() (fixed map[string]any, _ error) {
	for path, text := range samples {
		file, err := pipefile.Parse(pipefile.Source{Path: path, Name: path, Text: []byte(text)})
		if err != nil {
			return nil, err
		}
		values := map[string]any{}
		collect(reflect.ValueOf(file), "", values)
		if fixed == nil {
			fixed = values
		}
		maps.DeleteFunc(fixed, func(id string, value any) bool { return values[id] != value })
	}
	return fixed, nil
}

func collect(value reflect.Value, id string, into map[string]any) {
	switch duration, isDuration := value.Interface().(time.Duration); {
	case value.IsZero(), value.Kind() == reflect.Map:
	case isDuration:
		into[id] = pipefile.FormatDuration(duration)
	case value.Kind() == reflect.Pointer:
		collect(value.Elem(), id, into)
	case value.Kind() == reflect.Slice:
		collect(value.Index(0), id, into)
	case value.Kind() == reflect.Struct:
		for _, k := range pipefile.FieldsOf(value.Type()) {
			collect(value.FieldByName(k.Name), k.ID, into)
		}
	default:
		into[id] = value.Interface()
	}
}
