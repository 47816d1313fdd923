package settings

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// field is one setting of a struct, perhaps promoted from an embedded one.
type field struct {
	key      string
	name     string
	index    []int
	required bool
	omitZero bool
}

// fieldsOf lists a struct's settings in the order of their declaration. As in
// Go, a field hides those of the same name that are embedded more deeply.
func fieldsOf(t reflect.Type) ([]field, error) {
	all := collectFields(t, nil, []reflect.Type{t})
	depth := map[string]int{}
	for _, f := range all {
		if d, ok := depth[f.key]; !ok || len(f.index) < d {
			depth[f.key] = len(f.index)
		}
	}
	visible := slices.DeleteFunc(all, func(f field) bool { return len(f.index) > depth[f.key] })
	owner := map[string]string{}
	for _, f := range visible {
		if other, ok := owner[f.key]; ok {
			return nil, fmt.Errorf("the fields %s and %s of %s both have the key %q; give one a json tag", other, f.name, t, f.key)
		}
		owner[f.key] = f.name
	}
	return visible, nil
}

func collectFields(t reflect.Type, prefix []int, enclosing []reflect.Type) []field {
	var fields []field
	for sf := range t.Fields() {
		tag := sf.Tag.Get("json")
		if tag == "-" {
			continue
		}
		key, rest, _ := strings.Cut(tag, ",")
		options := strings.Split(rest, ",")
		index := slices.Concat(prefix, sf.Index)
		if inner, ok := embeddedStruct(sf); ok && key == "" {
			if !slices.Contains(enclosing, inner) {
				fields = append(fields, collectFields(inner, index, append(slices.Clip(enclosing), inner))...)
			}
			continue
		}
		if sf.IsExported() && holdsData(sf.Type) {
			fields = append(fields, field{
				key:      cmp.Or(key, SnakeCase(sf.Name)),
				name:     sf.Name,
				index:    index,
				required: slices.Contains(strings.Split(sf.Tag.Get("callboard"), ","), "required"),
				omitZero: slices.Contains(options, "omitempty") || slices.Contains(options, "omitzero"),
			})
		}
	}
	return fields
}

func embeddedStruct(sf reflect.StructField) (reflect.Type, bool) {
	t := sf.Type
	// Reflection cannot allocate an embedded pointer to an unexported type.
	if t.Kind() == reflect.Pointer && sf.IsExported() {
		t = t.Elem()
	}
	return t, sf.Anonymous && t.Kind() == reflect.Struct
}

func holdsData(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return false
	case reflect.Interface:
		return t.NumMethod() == 0
	default:
		return true
	}
}
