package features

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/actortest"
	sdk "github.com/callboard/callboard/actor/dispatch"
	described "github.com/callboard/callboard/actor/spec"
	b "github.com/callboard/callboard/batching"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%v\nwant\n%v", got, want)
	}
}

func show(columns []described.Column) string {
	var shown []string
	for _, c := range columns {
		shown = append(shown, c.Name+" "+c.Type.String()+map[bool]string{true: "[*]"}[c.AnyShape]+map[bool]string{true: "?"}[c.Optional])
	}
	return "(" + strings.Join(shown, ", ") + ")"
}

func TestDescription(t *testing.T) {
	all := must(sdk.Lookup("all-forms"))
	got := fmt.Sprintln(all.Concurrency, all.LoadsAnyLayout, must(sdk.Lookup("hidden")).Methods[0].Name)
	for _, m := range all.Methods {
		got += fmt.Sprintf("%s %s%s %s%s scope=%s mutates=%v expands=%v\n", m.Name, m.Takes, show(m.Inputs), m.Returns, show(m.Outputs), m.Scope, m.Mutates, m.Expands)
	}
	const every = "columns(text string, flags bool, bytes u8, counts i64, halves bf16, reward f32, token_ids ragged i32, " +
		"hidden f32[*], patches ragged u8[*], blobs bytes, chat json, raw json, words json, either any)"
	equal(t, got, `4 true add
add () () scope= mutates=true expands=false
describe () () scope= mutates=false expands=false
echo `+every+" "+every+` scope= mutates=false expands=false
keep any_columns() columns() scope= mutates=false expands=true
number columns() columns(n i64) scope= mutates=false expands=false
pass any_columns() any_columns() scope=batch mutates=false expands=false
ping () () scope= mutates=false expands=false
present columns(mask ragged bool?, state f64[*]?, either any?) () scope= mutates=false expands=false
repeat columns(text string) columns(copy string) scope=group mutates=false expands=true
`)
}

var everyValue = Every{
	in: in{Text: []string{"a"}}, Flags: []bool{true}, Bytes: []byte{2}, Counts: []int{3}, Halves: []b.BFloat16{4}, Score: Rewards{5},
	TokenIDs: [][]int32{{6, 7}}, Hidden: b.Tensor[float32]{Shape: []int{1, 2}, Data: []float32{8, 9}},
	Patches: []b.Tensor[uint8]{{Shape: []int{2, 1}, Data: []uint8{1, 2}}}, Blobs: [][]byte{{0, 255}},
	Chat: Messages{{"user"}}, Raw: []json.RawMessage{[]byte(`{"a":"<"}`)}, Words: [][]string{{"x", "y"}},
	Either: b.FromStrings([]string{"z"}),
}

func TestBatches(t *testing.T) {
	ctx := actortest.Context(t.Context(), actortest.Options{})
	input := must(codecOfEvery2.Encode(everyValue))
	for _, method := range []string{"echo", "pass"} {
		equal(t, must(codecOfEvery2.Decode(must(actortest.Call(ctx, new(All), method, input, nil)), nil)), everyValue)
	}
	for times, given := range map[int]map[string]any{2: nil, 0: {"times": 0}, 3: {"times": 3}} {
		equal(t, must(actortest.Call(ctx, new(All), "repeat", input, given)).Len(), times)
	}
	equal(t, must(codecOfRepeated.Decode(must(codecOfRepeated.Encode(Repeated{Copy: []string{"a"}})), []int{4})), Repeated{[]string{"a"}, []int{4}})
	equal(t, must(actortest.Call(ctx, new(All), "keep", input, nil)).Len(), 2)
	equal(t, must(must(sdk.Lookup("all-forms")).Method("keep")).InputsFrom, "columns")
	rowsOnly := must(b.NewWithRows(b.NumberedRows(2), nil))
	equal(t, must(codecOfColumns2.Decode(must(actortest.Call(ctx, &All{Offset: 5}, "number", rowsOnly, nil)), nil)).N, []int{5, 6})
}

func invoke(t *testing.T, method string, c sdk.Call) any {
	must(must(must(sdk.Lookup("all-forms")).Method(method)).Run(t.Context(), new(All), &c))
	return c.Result
}

func TestOptionalColumns(t *testing.T) {
	for want, maybe := range map[[2]bool]Maybe{
		{false, false}: {},
		{true, false}:  {Mask: [][]bool{}},
		{false, true}:  {Hidden: b.Tensor[float64]{Shape: []int{0}}},
	} {
		equal(t, invoke(t, "present", sdk.Call{Input: must(codecOfMaybe.Encode(maybe))}), want)
	}
}

func TestPlainValues(t *testing.T) {
	equal(t, invoke(t, "add", sdk.Call{Values: []byte(`[3, "", true]`)}), 3)
	equal(t, invoke(t, "describe", sdk.Call{Values: []byte(`[{"Text": ["a"]}, 9]`)}), Stats{9, []int{1}})
	equal(t, invoke(t, "ping", sdk.Call{}), nil)
}
