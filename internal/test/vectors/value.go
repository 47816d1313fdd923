package vectors

import (
	"bytes"
	"encoding/json"
	"math"
)

var nonFinite = map[string]float64{"NaN": math.NaN(), "+Inf": math.Inf(1), "-Inf": math.Inf(-1)}

// Float is a JSON number, or one of "NaN", "+Inf" and "-Inf".
type Float float64

// UnmarshalJSON implements [json.Unmarshaler].
func (f *Float) UnmarshalJSON(data []byte) error {
	if v, ok := nonFinite[string(bytes.Trim(data, `"`))]; ok {
		*f = Float(v)
		return nil
	}
	return json.Unmarshal(data, (*float64)(f))
}

// Value is data of any kind. V holds nil, a bool, a string, an int64, a float64
// (also for "NaN", "+Inf" and "-Inf"), a [Tensor], a []any (for {"list": [...]}
// and bare arrays) or a map[string]any, the last two with such elements.
type Value struct{ V any }

// UnmarshalJSON implements [json.Unmarshaler].
func (v *Value) UnmarshalJSON(data []byte) (err error) {
	switch data[0] {
	case '{':
		v.V, err = decodeObject(data)
		return err
	case '[':
		v.V, err = decodeList(data)
		return err
	}
	var whole *int64
	if json.Unmarshal(data, &whole) == nil && whole != nil {
		v.V = *whole
		return nil
	}
	if err := json.Unmarshal(data, &v.V); err != nil {
		return err
	}
	if text, ok := v.V.(string); ok {
		if f, ok := nonFinite[text]; ok {
			v.V = f
		}
	}
	return nil
}

func decodeObject(data []byte) (any, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	if fields["dtype"] != nil && fields["shape"] != nil {
		var t Tensor
		err := json.Unmarshal(data, &t)
		return t, err
	}
	if list := fields["list"]; len(fields) == 1 && bytes.HasPrefix(list, []byte("[")) {
		return decodeList(list)
	}
	object := make(map[string]any, len(fields))
	for key, raw := range fields {
		var field Value
		if err := json.Unmarshal(raw, &field); err != nil {
			return nil, err
		}
		object[key] = field.V
	}
	return object, nil
}

func decodeList(data []byte) ([]any, error) {
	var items []Value
	if err := json.Unmarshal(data, &items); err != nil {
		return nil, err
	}
	list := make([]any, len(items))
	for i, item := range items {
		list[i] = item.V
	}
	return list, nil
}
