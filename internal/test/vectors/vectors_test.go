package vectors

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestRunReadsTheFolderInTheEnvironment(t *testing.T) {
	dir := t.TempDir()
	const topic = `{"cases":[
		{"name":"a","input":{"x":"+Inf"},"expected":{"y":2}},
		{"name":"b","input":{"x":1.5},"expected":{"error":"ValueError"},"quirk":"odd"}]}`
	for name, text := range map[string]string{"toy.json": topic, "empty.json": `{"cases":[]}`} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv(folderVariable, dir)

	type input struct{ X Float }
	type output struct{ Y int }
	var got []Case[input, output]
	Run(t, "toy", func(_ *testing.T, c Case[input, output]) { got = append(got, c) })
	want := []Case[input, output]{
		{Input: input{Float(math.Inf(1))}, Expected: output{2}},
		{Input: input{1.5}, Fails: true, Quirk: "odd"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	for _, topic := range []string{"concat", "empty"} {
		if _, err := load(topic); err == nil {
			t.Errorf("topic %s loaded from a folder that has no cases for it", topic)
		}
	}
}

func TestValue(t *testing.T) {
	const text = `{"big":9223372036854775807,"half":0.5,"inf":"-Inf","none":null,"list":{"list":["a",true,[2.0]]},
		"i64":{"dtype":"i64","shape":[1],"data":[9007199254740993]},
		"bf16":{"dtype":"bf16","shape":[2],"data":[1.00390625,1.01171875]},
		"f16":{"dtype":"f16","shape":[2],"bits":["0x3c00","0x7e00"]}}`
	var got Value
	if err := json.Unmarshal([]byte(text), &got); err != nil {
		t.Fatal(err)
	}
	want := map[string]any{
		"big": int64(math.MaxInt64), "half": 0.5, "inf": math.Inf(-1), "none": nil,
		"list": []any{"a", true, []any{2.0}},
		"i64":  Tensor{"i64", []int{1}, []byte{1, 0, 0, 0, 0, 0, 0x20, 0}},
		"bf16": Tensor{"bf16", []int{2}, []byte{0x80, 0x3f, 0x82, 0x3f}}, // ties go to even
		"f16":  Tensor{"f16", []int{2}, []byte{0, 0x3c, 0xff, 0xff}},     // another NaN
	}
	if diff := cmp.Diff(any(want), got.V); diff != "" {
		t.Error(diff)
	}
	if rounded := (Tensor{"i64", []int{1}, []byte{0, 0, 0, 0, 0, 0, 0x20, 0}}); rounded.Equal(want["i64"].(Tensor)) {
		t.Error("2^53 equals 2^53+1")
	}
}

func TestTolerance(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	for _, c := range []struct {
		got, want float64
		ok        bool
	}{
		{100.001, 100, true}, {100.002, 100, false},
		{nan, nan, true}, {nan, 0, false}, {0, nan, false},
		{inf, inf, true}, {1, inf, false}, {-inf, inf, false},
	} {
		if Default.Close(c.got, c.want) != c.ok {
			t.Errorf("Close(%v, %v) = %v", c.got, c.want, !c.ok)
		}
	}
}
