package pipefile

import (
	"reflect"
	"slices"
	"strings"
	"time"
)

// field is one key of a section, as the yaml tag of a struct field declares it.
// Reading, writing and comparing pipelines all follow from these tags.
type field struct {
	key       string
	index     []int
	required  bool
	omitEmpty bool
	// path makes the value absolute; program does so only if it has a slash.
	path, program bool
	// bytes takes a size with a unit.
	bytes bool
}

var (
	durationType = reflect.TypeFor[time.Duration]()
	actorRefType = reflect.TypeFor[ActorRef]()
	modelsType   = reflect.TypeFor[[]Model]()
)

func fieldsOf(section reflect.Type) []field {
	var fields []field
	for sf := range section.Fields() {
		tag := strings.Split(sf.Tag.Get("yaml"), ",")
		has := func(option string) bool { return slices.Contains(tag[1:], option) }
		if has("inline") {
			for _, inner := range fieldsOf(sf.Type) {
				inner.index = slices.Concat(sf.Index, inner.index)
				fields = append(fields, inner)
			}
		}
		if tag[0] == "" || tag[0] == "-" {
			continue
		}
		fields = append(fields, field{
			key: tag[0], index: sf.Index, required: has("required"), omitEmpty: has("omitempty"),
			path: has("path"), program: has("program"), bytes: has("bytes"),
		})
	}
	return fields
}

func keysOf(section reflect.Type) []string {
	var keys []string
	for _, f := range fieldsOf(section) {
		keys = append(keys, f.key)
	}
	return keys
}
