package settings

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/callboard/callboard/internal/base/suggest"
)

// Decode fills the struct that into points to from a JSON object. Empty data
// has no keys.
//
// What the struct already holds are its defaults, which stay where a key is
// absent. A list or a map that is given replaces its default. Decode writes
// through no default pointer, map or slice, so copies of one struct may share
// them. A mistake in the data is an [*Error].
func Decode(data []byte, into any) error {
	target := reflect.ValueOf(into)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return fmt.Errorf("settings need a pointer to fill, not %T", into)
	}
	var value any
	if len(bytes.TrimSpace(data)) > 0 {
		// Unmarshal checks the whole input; only a Decoder keeps numbers exact.
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		if err := cmp.Or(json.Unmarshal(data, new(json.RawMessage)), decoder.Decode(&value)); err != nil {
			return errorAt("", "are not valid JSON: %v", err)
		}
	}
	if value == nil {
		value = map[string]any{}
	}
	return decode(value, target.Elem(), "", 0)
}

func decode(value any, into reflect.Value, key string, depth int) error {
	if depth > maxDepth {
		return errorAt(key, "is nested more than %d levels deep", maxDepth)
	}
	kind := into.Kind()
	if value == nil && (kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Slice || kind == reflect.Interface) {
		into.SetZero()
		return nil
	}
	switch custom := into.Addr().Interface().(type) {
	case json.Unmarshaler:
		return decodeJSON(value, custom, key)
	case encoding.TextUnmarshaler:
		return decodeText(value, custom, key)
	}
	switch kind {
	case reflect.Interface:
		return decodeJSON(value, into.Addr().Interface(), key)
	case reflect.Pointer:
		return decode(value, detach(into), key, depth+1)
	case reflect.Struct:
		return decodeStruct(value, into, key, depth+1)
	case reflect.Map:
		return decodeMap(value, into, key, depth+1)
	case reflect.Slice, reflect.Array:
		return decodeList(value, into, key, depth+1)
	default:
		return decodeScalar(value, into, key)
	}
}

// detach points pointer at a fresh copy of its target, and returns the copy.
func detach(pointer reflect.Value) reflect.Value {
	fresh := reflect.New(pointer.Type().Elem())
	if !pointer.IsNil() {
		fresh.Elem().Set(pointer.Elem())
	}
	pointer.Set(fresh)
	return fresh.Elem()
}

func decodeJSON(value, into any, key string) error {
	data, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return errorAt(key, "is not valid: %v", err)
	}
	return nil
}

func decodeText(value any, into encoding.TextUnmarshaler, key string) error {
	text, ok := value.(string)
	if !ok {
		return notText(value, key)
	}
	if err := into.UnmarshalText([]byte(text)); err != nil {
		return errorAt(key, "is not valid: %v", err)
	}
	return nil
}

func decodeStruct(value any, into reflect.Value, key string, depth int) error {
	object, ok := value.(map[string]any)
	if !ok && value != nil {
		return mismatch(value, key, "a mapping of keys to values", "")
	}
	fields, err := fieldsOf(into.Type())
	if err != nil {
		return err
	}
	if err := refuseUnknownKeys(object, fields, key); err != nil {
		return err
	}
	for _, f := range fields {
		path := JoinKey(key, f.key)
		item, given := object[f.key]
		switch {
		case f.required && item == nil:
			return errorAt(path, "is required; give it a value")
		case given:
			err = decode(item, fieldToFill(into, f.index), path, depth)
		case isPlainStruct(into.Type().FieldByIndex(f.index).Type):
			// An absent section may have required keys of its own.
			if section, unset := into.FieldByIndexErr(f.index); unset == nil {
				err = decodeStruct(nil, section, path, depth+1)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isPlainStruct(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return t.Kind() == reflect.Struct &&
		!pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) &&
		!pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func refuseUnknownKeys(object map[string]any, fields []field, parent string) error {
	known := make([]string, len(fields))
	for i, f := range fields {
		known[i] = f.key
	}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		if slices.Contains(known, name) {
			continue
		}
		hint := suggest.Hint(name, known)
		if hint == "" {
			hint = "no keys are taken here"
		}
		key := JoinKey(parent, name)
		return &Error{Key: key, Message: fmt.Sprintf("unknown key %q; %s", key, hint)}
	}
	return nil
}

func fieldToFill(v reflect.Value, index []int) reflect.Value {
	for _, i := range index {
		if v.Kind() == reflect.Pointer {
			v = detach(v)
		}
		v = v.Field(i)
	}
	return v
}

func decodeMap(value any, into reflect.Value, key string, depth int) error {
	object, ok := value.(map[string]any)
	if !ok {
		return mismatch(value, key, "a mapping of keys to values", "")
	}
	t := into.Type()
	filled := reflect.MakeMapWithSize(t, len(object))
	for _, name := range slices.Sorted(maps.Keys(object)) {
		path := JoinKey(key, name)
		k, v := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		var typedName any = name
		if k.CanInt() || k.CanUint() {
			typedName = json.Number(name)
		}
		if decodeScalar(typedName, k, path) != nil {
			return errorAt(path, "has a key that is no %s", t.Key().Kind())
		}
		if err := decode(object[name], v, path, depth); err != nil {
			return err
		}
		filled.SetMapIndex(k, v)
	}
	into.Set(filled)
	return nil
}

func decodeList(value any, into reflect.Value, key string, depth int) error {
	items, ok := value.([]any)
	if !ok {
		return mismatch(value, key, "a list", "write it in brackets, as in [a, b]")
	}
	if into.Kind() == reflect.Slice {
		into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	} else if len(items) != into.Len() {
		return errorAt(key, "must have %d items, not %d", into.Len(), len(items))
	}
	for i, item := range items {
		if err := decode(item, into.Index(i), JoinKey(key, i), depth); err != nil {
			return err
		}
	}
	return nil
}
