package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/callboard/callboard/internal/test/vectors"
)

// clip takes one value or a pair.
type clip [2]float64

func (c *clip) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &c[0]) == nil {
		c[1] = c[0]
		return nil
	}
	return json.Unmarshal(data, (*[2]float64)(c))
}

type Sampling struct {
	TopK        int
	Temperature float32
}

type layer struct {
	Width uint8 `callboard:"required"`
}

type config struct {
	*Sampling
	Temperature float64
	Name        string `json:"title"`
	UseKL       bool
	Seed        uint64
	Timeout     time.Duration
	Clip        clip
	Level       slog.Level
	Layers      []layer
	Head        *layer
	Betas       [2]float32
	Bias        map[int]float64
	Extra       any
	Skipped     int `json:"-"`
	Hook        func()
	Out         fmt.Stringer
}

func TestDecodeFillsEveryKind(t *testing.T) {
	got := config{Name: "kept"}
	err := Decode([]byte(`{"top_k": 1e3, "temperature": 2, "use_kl": "Y", "seed": 18446744073709551615,
		"timeout": "1m30s", "clip": 0.2, "level": "warn", "layers": [{"width": 8.0}], "head": {"width": 1},
		"betas": [0.5, 1], "bias": {"-7": 1.5}, "extra": {"a": [1, null]}}`), &got)
	if err != nil {
		t.Fatal(err)
	}
	want := config{
		Sampling: &Sampling{TopK: 1000}, Temperature: 2, Name: "kept", UseKL: true, Seed: math.MaxUint64,
		Timeout: 90 * time.Second, Clip: clip{0.2, 0.2}, Level: slog.LevelWarn, Layers: []layer{{8}}, Head: &layer{1},
		Betas: [2]float32{0.5, 1}, Bias: map[int]float64{-7: 1.5}, Extra: map[string]any{"a": []any{1.0, nil}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestDecodeLeavesSharedDefaultsAlone(t *testing.T) {
	fresh := func() config {
		return config{Sampling: &Sampling{1, 2}, Head: &layer{3}, Layers: []layer{{4}}, Bias: map[int]float64{5: 6}}
	}
	defaults := fresh()
	got := defaults
	if err := Decode([]byte(`{"top_k": 9, "head": {"width": 9}, "layers": [{"width": 9}], "bias": {"9": 9}}`), &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(fresh(), defaults); diff != "" {
		t.Errorf("the defaults changed:\n%s", diff)
	}
	want := config{Sampling: &Sampling{9, 2}, Head: &layer{9}, Layers: []layer{{9}}, Bias: map[int]float64{9: 9}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestDecodeExplainsMistakes(t *testing.T) {
	for _, c := range []struct{ data, key, message string }{
		{`{"temprature": 1}`, "temprature", `unknown key "temprature"; did you mean "temperature"?`},
		{`{"TopK": 1}`, "TopK", `did you mean "top_k"?`},
		{`{"skipped": 1}`, "skipped", "choose from top_k, temperature, title"},
		{`{"hook": 1}`, "hook", "unknown key"},
		{`{"title": 12}`, "title", `title must be text, not 12; quote it: "12"`},
		{`{"title": true}`, "title", `quote it: "true"`},
		{`{"top_k": "3"}`, "top_k", "remove the quotes"},
		{`{"top_k": "yes"}`, "top_k", `must be a whole number, not "yes"`},
		{`{"top_k": 1.5}`, "top_k", "must be a whole number, not 1.5"},
		{`{"top_k": 1e999999999}`, "top_k", "must be a whole number"},
		{`{"top_k": 1e-999999999}`, "top_k", "must be a whole number"},
		{`{"top_k": 1e30}`, "top_k", "must be from -9223372036854775808 to 9223372036854775807"},
		{`{"top_k": null}`, "top_k", "has no value"},
		{`{"use_kl": 2}`, "use_kl", "must be true or false, not 2"},
		{`{"timeout": 30}`, "timeout", "give a unit"},
		{`{"level": "loud"}`, "level", "is not valid"},
		{`{"clip": "wide"}`, "clip", "is not valid"},
		{`{"layers": [{"width": 1}, {"width": 256}]}`, "layers.1.width", "must be from 0 to 255, not 256"},
		{`{"layers": [{}]}`, "layers.0.width", "layers.0.width is required"},
		{`{"layers": {"width": 1}}`, "layers", "must be a list, not a mapping"},
		{`{"head": {"widht": 1}}`, "head.widht", `did you mean "width"?`},
		{`{"betas": [1]}`, "betas", "must have 2 items, not 1"},
		{`{"betas": [1, 1e39]}`, "betas.1", "too large for a float32"},
		{`{"bias": {"x": 1}}`, "bias.x", "has a key that is no int"},
		{`[1]`, "", "the settings must be a mapping"},
		{`{} {}`, "", "not valid JSON"},
	} {
		err := Decode([]byte(c.data), new(config))
		got, ok := errors.AsType[*Error](err)
		if !ok || got.Key != c.key || !strings.Contains(got.Message, c.message) {
			t.Errorf("%s: got %#v, want key %q and %q", c.data, err, c.key, c.message)
		}
	}
}

func TestEmptyDataHasNoKeys(t *testing.T) {
	for _, data := range []string{"", " ", "null", "{}"} {
		got := Sampling{TopK: 5}
		if err := Decode([]byte(data), &got); err != nil || got.TopK != 5 {
			t.Errorf("%q: got %+v, %v", data, got, err)
		}
		var nested struct{ Inner layer }
		if err := Decode([]byte(data), &nested); err == nil || !strings.Contains(err.Error(), "inner.width is required") {
			t.Errorf("%q without a required key: %v", data, err)
		}
	}
}

func TestTwoFieldsWithOneKeyAreRefused(t *testing.T) {
	var twins struct{ TopK, TOPK, TopKs, Top_K int } //nolint:revive // the odd name is the test
	if err := Decode(nil, &twins); err == nil || !strings.Contains(err.Error(), "TopK and Top_K") {
		t.Errorf("got %v", err)
	}
}

func TestBoolVectors(t *testing.T) {
	type input struct {
		Value json.RawMessage `json:"value"`
	}
	type result struct{ Value bool }
	vectors.Run(t, "bools", func(t *testing.T, c vectors.Case[input, result]) {
		var text string
		if json.Unmarshal(c.Input.Value, &text) == nil {
			if got, err := ParseBool(text); !c.Failed(t, err) && got != c.Expected.Value {
				t.Errorf("ParseBool(%q) = %v", text, got)
			}
		}
		got := result{!c.Expected.Value}
		err := Decode(fmt.Appendf(nil, `{"value": %s}`, c.Input.Value), &got)
		if !c.Failed(t, err) && got != c.Expected {
			t.Errorf("Decode(%s) = %v", c.Input.Value, got)
		}
	})
}

func TestSnakeCase(t *testing.T) {
	for name, want := range map[string]string{
		"LogProbs": "log_probs", "TokenIDs": "token_ids", "KLCoef": "kl_coef", "ID": "id", "IDs": "ids", "LR": "lr",
		"TopK": "top_k", "Beta1": "beta1", "L2Norm": "l2_norm", "GPUsPerNode": "gpus_per_node", "UseKL": "use_kl",
		"KLAscent": "kl_ascent", "already_snake": "already_snake", "ÜberMaß": "über_maß", "": "",
	} {
		if got := SnakeCase(name); got != want {
			t.Errorf("SnakeCase(%q) = %q, want %q", name, got, want)
		}
	}
}

func TestDecodeUndoesEncode(t *testing.T) {
	type plain struct {
		Sampling
		Name    string
		On      bool
		Seed    uint64
		Offset  int64
		Timeout time.Duration
		Level   slog.Level
		Clip    clip
		Bytes   []byte
		Layers  []*layer
		Waits   map[string]time.Duration
		Bias    map[int]float64
	}
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Make[plain]().Draw(t, "config")
		want.Level %= 100
		data, err := Encode(&want)
		if err != nil {
			t.Fatal(err)
		}
		var got plain
		if err := Decode(data, &got); err != nil {
			t.Fatalf("%s: %v", data, err)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("%s:\n%s", data, diff)
		}
	})
}

func TestEncode(t *testing.T) {
	got, err := Encode(struct {
		MaxTokens int
		Wait      time.Duration
		Left      int `json:",omitempty"`
	}{Wait: 30 * time.Second})
	if want := `{"max_tokens":0,"wait":"30s"}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	if _, err := Encode(config{Temperature: math.NaN()}); err == nil || !strings.HasPrefix(err.Error(), "temperature cannot be sent") {
		t.Errorf("NaN: %v", err)
	}
	type ring struct{ Next *ring }
	loop := new(ring)
	loop.Next = loop
	if _, err := Encode(loop); err == nil || !strings.Contains(err.Error(), "nested more than 100") {
		t.Errorf("a value that contains itself: %v", err)
	}
}
