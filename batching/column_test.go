package batching_test

import (
	"encoding/json"
	"math"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/callboard/callboard/batching"
)

func TestReaders(t *testing.T) {
	b := sample()
	equal(t, must(batching.AsScalars[bool](columnOf(b, "done"))), []bool{true, false})
	equal(t, must(batching.AsScalars[int](columnOf(b, "done"))), []int{1, 0})
	equal(t, must(batching.AsScalars[float64](columnOf(b, "half"))), []float64{0.5, -2})
	equal(t, must(batching.AsTensor[float32](columnOf(b, "hidden"))), batching.Tensor[float32]{Shape: []int{2, 1, 2}, Data: []float32{1.5, 2, 3, 4}})
	equal(t, must(batching.AsTensors[float64](columnOf(b, "hidden")))[1], batching.Tensor[float64]{Shape: []int{1, 2}, Data: []float64{3, 4}})
	equal(t, must(batching.AsTensors[int16](columnOf(b, "patches"))), []batching.Tensor[int16]{{Shape: []int{1, 3}, Data: []int16{1, 2, 3}}, {Shape: []int{0, 3}}})
	equal(t, must(batching.AsRagged[int64](columnOf(b, "tokens"))), [][]int64{{}, {1, 2, 3}})
	equal(t, must(batching.AsRagged[int](tensor([]int{2, 1}, 5, -6))), [][]int{{5}, {-6}})
	equal(t, must(batching.AsStrings(columnOf(b, "text"))), []string{"é<", ""})
	equal(t, must(batching.AsBytes(columnOf(b, "blob"))), [][]byte{{}, {0xff}})
	equal(t, must(batching.AsJSON[[]string](columnOf(b, "chat"))), [][]string{{"<hi>"}, nil})
}

func TestAppendingToARowLeavesTheNextAlone(t *testing.T) {
	rows := must(batching.AsRagged[int](batching.FromRagged([][]int{{1}, {2}})))
	equal(t, append(rows[0], 9), []int{1, 9})
	equal(t, rows[1], []int{2})
}

func TestColumnMistakes(t *testing.T) {
	b, ragged := sample(), batching.Type{Kind: batching.Ragged, DType: batching.U8}
	refused(t, map[string]error{
		"cannot be read as i64":        errOf(batching.AsScalars[int](columnOf(b, "half"))),
		"not one number per row":       errOf(batching.AsScalars[int32](columnOf(b, "tokens"))),
		"not a tensor per row":         errOf(batching.AsTensors[uint8](columnOf(b, "text"))),
		"not string":                   errOf(batching.AsStrings(columnOf(b, "blob"))),
		"row 0: json":                  errOf(batching.AsJSON[int](columnOf(b, "chat"))),
		"128 does not fit in i8":       errOf(batching.FromScalars([]int{127, 128}).Convert(batching.I8)),
		"-1 does not fit in u64":       errOf(batching.FromScalars([]int{-1}).Convert(batching.U64)),
		"does not fit in i64":          errOf(batching.FromScalars([]uint64{1 << 63}).Convert(batching.I64)),
		"cannot cast to I8":            errOf(b.Cast(batching.I8)),
		"does not fit 1 elements":      errOf(batching.FromTensor(batching.Tensor[int]{Shape: []int{2}, Data: []int{1}})),
		"only the first dimension":     errOf(batching.FromTensors([]batching.Tensor[int]{{Shape: []int{0, 1}}, {Shape: []int{0, 2}}})),
		"offsets that rise from 0":     errOf(batching.NewColumn(ragged, 2, []byte{1}, []int64{0, 2, 1})),
		"take 2 bytes, not 1":          errOf(batching.NewColumn(ragged, 1, []byte{1}, []int64{0, 2})),
		`"b" has 1 rows, but the`:      errOf(batching.New(columns{"a": columnOf(b, "text"), "b": tensor([]int{1}, 1)})),
		"reserved for frames":          errOf(batching.New(columns{"__offsets__.x": tensor([]int{1}, 1)})),
		"only a ragged column":         errOf(columnOf(b, "text").Pad(batching.Padding{})),
		"0.5 does not fit in i32":      errOf(columnOf(b, "tokens").Pad(batching.Padding{Value: 0.5})),
		"value -1 does not fit in u8":  errOf(columnOf(b, "patches").Pad(batching.Padding{Value: -1})),
		"cannot be written as numbers": errOf(single(must(batching.NewColumn(batching.Type{Kind: batching.Dense, DType: batching.F8E4M3}, 1, []byte{1}, nil))).Records()),
	})
}

func TestPad(t *testing.T) {
	tokens := batching.FromRagged([][]int{{1}, {}, {2, 3}})
	equal(t, must(tokens.Pad(batching.Padding{})), tensor([]int{3, 2}, 1, 0, 0, 0, 2, 3))
	equal(t, must(tokens.Pad(batching.Padding{Left: true, Value: -100})), tensor([]int{3, 2}, -100, 1, -100, -100, 2, 3))
	equal(t, must(columnOf(sample(), "patches").Pad(batching.Padding{Value: 9})), tensor[uint8]([]int{2, 1, 3}, 1, 2, 3, 9, 9, 9))
	equal(t, must(batching.FromRagged([][]bool{{false}, {}}).Pad(batching.Padding{Value: 1})), tensor([]int{2, 1}, false, true))
	equal(t, must(batching.FromRagged([][]float64{{1}, {}}).Pad(batching.Padding{Value: math.Inf(-1)})), tensor([]int{2, 1}, 1, math.Inf(-1)))
	equal(t, must(batching.FromRagged[int](nil).Pad(batching.Padding{})), tensor[int]([]int{0, 0}))
}

func TestConcatPadsEveryDimension(t *testing.T) {
	wide, tall := single(tensor([]int{1, 1, 2}, 1, 2)), single(tensor([]int{1, 2, 1}, 3, 4))
	equal(t, columnOf(must(batching.ConcatPadded(batching.Padding{Value: 9}, wide, tall)), "x"), tensor([]int{2, 2, 2}, 1, 2, 9, 9, 3, 9, 4, 9))
	equal(t, columnOf(must(batching.ConcatPadded(batching.Padding{Left: true}, wide, tall)), "x"), tensor([]int{2, 2, 2}, 0, 0, 1, 2, 0, 3, 0, 4))
}

func TestRecords(t *testing.T) {
	got := map[string]string{}
	for _, record := range must(sample().Records()) {
		for name, value := range record {
			got[name] += string(value) + ";"
		}
	}
	equal(t, got, map[string]string{
		"done": "true;false;", "half": "0.5;-2.0;", "hidden": "[[1.5,2.0]];[[3.0,4.0]];", "tokens": "[];[1,2,3];",
		"patches": "[[1,2,3]];[];", "text": `"é<";"";`, "blob": `"";"/w==";`, "chat": `["<hi>"];null;`,
	})
}

func TestRecordsKeepEveryFloat(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		narrow, wide := rapid.Float32().Draw(t, "f32"), rapid.Float64().Draw(t, "f64")
		record := must(must(batching.New(columns{"narrow": tensor([]int{1}, narrow), "wide": tensor([]int{1}, wide)})).Records())[0]
		equal(t, json.Valid(record["narrow"]) && json.Valid(record["wide"]), true)
		equal(t, float32(must(strconv.ParseFloat(string(record["narrow"]), 32))), narrow)
		equal(t, must(strconv.ParseFloat(string(record["wide"]), 64)), wide)
	})
}

func TestAMissingKeyNeverShiftsAColumn(t *testing.T) {
	records := []map[string]any{{"a": 1}, {"b": 2, "c": 0}, {"a": 3}}
	equal(t, must(batching.ToColumns(records, batching.RecordOptions{Keys: []string{"a", "b"}})), map[string][]any{"a": {1, nil, 3}, "b": {nil, 2, nil}})
}
