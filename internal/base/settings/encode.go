package settings

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"time"
)

// Encode writes a struct, or a map, as the JSON object that [Decode] reads back.
// A zero field is left out, so that the reader's default applies, only where its
// json tag says omitempty or omitzero.
func Encode(from any) ([]byte, error) {
	value, err := encode(reflect.ValueOf(from), "", 0)
	if err != nil {
		return nil, err
	}
	if value == nil {
		value = map[string]any{}
	}
	return json.Marshal(value)
}

// encode returns a tree that encoding/json writes as it stands.
func encode(v reflect.Value, key string, depth int) (any, error) {
	if depth > maxDepth {
		return nil, errorAt(key, "is nested more than %d levels deep", maxDepth)
	}
	switch v.Kind() {
	case reflect.Invalid:
		return nil, nil
	case reflect.Pointer, reflect.Interface:
		return encode(v.Elem(), key, depth+1)
	case reflect.Map, reflect.Slice:
		if v.IsNil() {
			return nil, nil
		}
	default:
	}
	// A copy has an address, and so the methods with pointer receivers too.
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	switch typed := pointer.Interface().(type) {
	case *time.Duration:
		return typed.String(), nil
	case json.Marshaler, encoding.TextMarshaler:
		return encodeJSON(typed, key)
	}
	switch v.Kind() {
	case reflect.Struct:
		return encodeStruct(v, key, depth+1)
	case reflect.Map:
		return encodeMap(v, key, depth+1)
	case reflect.Slice, reflect.Array:
		return encodeList(v, key, depth+1)
	default:
		return encodeJSON(v.Interface(), key)
	}
}

func encodeJSON(value any, key string) (any, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, errorAt(key, "cannot be sent: %v", err)
	}
	return json.RawMessage(data), nil
}

func encodeStruct(v reflect.Value, key string, depth int) (any, error) {
	fields, err := fieldsOf(v.Type())
	if err != nil {
		return nil, err
	}
	object := map[string]any{}
	for _, f := range fields {
		item, unset := v.FieldByIndexErr(f.index)
		if unset != nil || f.omitZero && item.IsZero() {
			continue
		}
		if object[f.key], err = encode(item, JoinKey(key, f.key), depth); err != nil {
			return nil, err
		}
	}
	return object, nil
}

func encodeMap(v reflect.Value, key string, depth int) (any, error) {
	object := map[string]any{}
	for k, item := range v.Seq2() {
		var name string
		switch {
		case k.Kind() == reflect.String:
			name = k.String()
		case k.Type() != durationType && (k.CanInt() || k.CanUint()):
			name = fmt.Sprintf("%d", k.Interface())
		default:
			return nil, errorAt(key, "cannot be sent: its keys are neither text nor whole numbers")
		}
		var err error
		if object[name], err = encode(item, JoinKey(key, name), depth); err != nil {
			return nil, err
		}
	}
	return object, nil
}

func encodeList(v reflect.Value, key string, depth int) (any, error) {
	items := make([]any, v.Len())
	for i := range items {
		var err error
		if items[i], err = encode(v.Index(i), JoinKey(key, i), depth); err != nil {
			return nil, err
		}
	}
	return items, nil
}
