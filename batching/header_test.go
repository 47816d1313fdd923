package batching

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"
)

// Whatever the parser accepts, encoding/json reads alike, and so it does what is written of it.
func FuzzHeaderAgreesWithJSON(f *testing.F) {
	f.Add(`{"__metadata__":{"k":"v"},"a":{"dtype":"F32","shape":[2,0],"data_offsets":[0,10]}}  `)
	f.Add("{ \"\\u00e9\\\"\\\\ é\" :\n{ \"shape\" : [ ] , \"dtype\":\"\\n\", \"data_offsets\": [0,0] }\t}")
	f.Add(`{"a":{"shape":[01]}}`)
	f.Add(`{"a":{"shape":[1,]},}`)
	f.Add(`{"a\`)
	f.Fuzz(func(t *testing.T, text string) {
		h, err := parseHeader(text)
		if err != nil {
			return
		}
		texts := [][]byte{[]byte(text)}
		if !slices.ContainsFunc(h.tensors, func(t tensor) bool { return len(t.offsets) != 2 }) {
			metadata, _ := json.Marshal(h.metadata)
			written := append([]byte(`{"`+metadataKey+`":`), metadata...)
			for _, t := range h.tensors {
				written = appendTensor(append(written, ','), t.name, t.dtype, t.shape, extent{t.offsets[0], t.offsets[1]})
			}
			texts = append(texts, append(written, '}'))
		}
		for _, text := range texts {
			var entries map[string]json.RawMessage
			if err := json.Unmarshal(text, &entries); err != nil {
				t.Fatalf("%q: %v", text, err)
			}
			var metadata map[string]string
			if _ = json.Unmarshal(entries[metadataKey], &metadata); len(metadata)+len(h.metadata) > 0 && !reflect.DeepEqual(metadata, h.metadata) {
				t.Errorf("%q has the metadata %q, not %q", text, metadata, h.metadata)
			}
			for i, got := range h.tensors {
				if slices.ContainsFunc(h.tensors[i+1:], func(later tensor) bool { return later.name == got.name }) {
					continue // Decode refuses that
				}
				var want struct {
					DType   DType
					Shape   []int
					Offsets []int `json:"data_offsets"`
				}
				err := json.Unmarshal(entries[got.name], &want)
				if err != nil || got.dtype != want.DType || !slices.Equal(got.shape, want.Shape) || !slices.Equal(got.offsets, want.Offsets) {
					t.Errorf("%q has %+v, not %+v: %v", text, want, got, err)
				}
			}
		}
	})
}
