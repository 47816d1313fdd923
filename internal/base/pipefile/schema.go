package pipefile

import (
	"reflect"
	"slices"
	"strings"
	"time"
)

// Field is one key of a section, as the yaml tag of a struct field declares it.
// Reading, writing and comparing pipelines all follow from these tags.
type Field struct {
	reflect.StructField
	// ID is TYPE.FIELD, of the type that declares it.
	ID, Key   string
	Required  bool
	omitEmpty bool
	// path makes the value absolute; program does so only if it has a slash.
	path, program bool
	// hub lets a path name data on the hub.
	hub bool
	// Bytes takes a size with a unit.
	Bytes bool
}

var (
	durationType = reflect.TypeFor[time.Duration]()
	actorRefType = reflect.TypeFor[ActorRef]()
	modelsType   = reflect.TypeFor[[]Model]()
	rewardsType  = reflect.TypeFor[[]Reward]()
)

// FieldsOf returns a section's keys.
func FieldsOf(section reflect.Type) []Field {
	var fields []Field
	for sf := range section.Fields() {
		tag := strings.Split(sf.Tag.Get("yaml"), ",")
		has := func(option string) bool { return slices.Contains(tag[1:], option) }
		if has("inline") {
			for _, inner := range FieldsOf(sf.Type) {
				inner.Index = slices.Concat(sf.Index, inner.Index)
				fields = append(fields, inner)
			}
		}
		if tag[0] == "" || tag[0] == "-" {
			continue
		}
		fields = append(fields, Field{
			StructField: sf, ID: section.Name() + "." + sf.Name, Key: tag[0], Required: has("required"), omitEmpty: has("omitempty"),
			path: has("path"), program: has("program"), hub: has("hub"), Bytes: has("bytes"),
		})
	}
	return fields
}

func keysOf(section reflect.Type) []string {
	var keys []string
	for _, f := range FieldsOf(section) {
		keys = append(keys, f.Key)
	}
	return keys
}
