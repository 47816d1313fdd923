package chat_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/callboard/callboard/internal/builtin/chat"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

func TestRecordsAreReadAsInPython(t *testing.T) {
	var topics map[string][]struct {
		Name, Error string
		Given       json.RawMessage
		Want        []any
	}
	if text, err := os.ReadFile("testdata/records.json"); err != nil || json.Unmarshal(text, &topics) != nil || len(topics) != 2 {
		t.Fatal("cannot read the cases: ", err)
	}
	// A template takes a call's arguments as an object, and the API as text.
	arguments := cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() == `["arguments"]` }, cmp.Comparer(func(a, b any) bool {
		return cmp.Equal(fromText(a), fromText(b))
	}))
	for topic, cases := range topics {
		for _, c := range cases {
			var read any
			var err error
			if topic == "tools" {
				read, err = chat.Tools(value.Value(c.Given))
			} else {
				read, err = chat.Messages(value.Value(c.Given))
			}
			if (err != nil) != (c.Error != "") || err != nil && !strings.Contains(err.Error(), c.Error) {
				t.Errorf("%s, %s: got the error %v, want %q", topic, c.Name, err, c.Error)
			}
			var got []any
			if encoded, err := json.Marshal(read); err != nil || json.Unmarshal(encoded, &got) != nil {
				t.Fatalf("%s, %s: %v", topic, c.Name, err)
			}
			if diff := cmp.Diff(c.Want, got, cmpopts.EquateEmpty(), arguments); diff != "" {
				t.Errorf("%s, %s:\n%s", topic, c.Name, diff)
			}
		}
	}
}

func fromText(v any) any {
	if text, ok := v.(string); ok {
		_ = json.Unmarshal([]byte(text), &v)
	}
	return v
}

func TestToolsKeepTheOrderOfTheirKeys(t *testing.T) {
	tools, err := chat.Tools(value.Value(`[{"name": "z", "description": "a", "parameters": {"y": [1, {"x": null}], "b": []}}]`))
	if want := `{"type":"function","function":{"name":"z","description":"a","parameters":{"y":[1,{}],"b":[]}}}`; err != nil || string(tools[0]) != want {
		t.Errorf("got %s and %v, want %s", tools, err, want)
	}
}
