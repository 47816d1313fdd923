package batching_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/callboard/callboard/batching"
)

func TestFramesReadBackAtAnyAlignment(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		batch, shift := drawBatch(t), rapid.IntRange(0, 8).Draw(t, "shift")
		frame := must(batch.Frame())
		data := frame.AppendTo(make([]byte, shift))[shift:]
		equal(t, must(batching.Decode(data)), batch)
		var streamed bytes.Buffer
		equal(t, int(must(frame.WriteTo(&streamed))), frame.Size())
		equal(t, streamed.Bytes(), data)
	})
}

func TestAFrameIsCompletedOnlyAroundItsLastColumn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rows, room := rapid.IntRange(1, 9).Draw(t, "rows"), 8*rapid.IntRange(0, 80).Draw(t, "room")
		memory := make([]byte, room+rows)
		copy(memory[room:], rapid.SliceOfN(rapid.Byte(), rows, rows).Draw(t, "values"))
		columns, last := map[string]batching.Column{"placed": batching.FromScalars(memory[room:])}, true
		switch rapid.IntRange(0, 3).Draw(t, "beside") {
		case 1:
			columns["wide"] = batching.FromScalars(make([]int64, rows))
		case 2:
			columns["trailing"], last = batching.FromScalars(make([]uint8, rows)), false
		case 3:
			columns["also placed"], last = batching.FromScalars(memory[:rows]), false
		}
		batch := must(batching.New(columns))
		frame, want, before := must(batch.Frame()), encode(batch), bytes.Clone(memory)
		equal(t, frame.Complete(bytes.Clone(memory)), false)
		equal(t, frame.Complete(memory), last && len(want) <= len(memory))
		if last && len(want) <= len(memory) {
			equal(t, must(batching.Decode(memory)), must(batching.Decode(want)))
		} else {
			equal(t, memory, before)
		}
	})
}

func TestDecodeReadsInPlace(t *testing.T) {
	data := encode(sample())
	decoded := must(batching.Decode(data))
	clear(data)
	for _, name := range decoded.Names() {
		if len(bytes.Trim(columnOf(decoded, name).Data(), "\x00")) > 0 {
			t.Errorf("%s was copied", name)
		}
	}
}

func TestDecodedBatchesShareNoShape(t *testing.T) {
	dense := batching.Type{Kind: batching.Dense, DType: batching.U8, Shape: []int{2, 3}}
	data := encode(must(batching.New(map[string]batching.Column{"x": must(batching.NewColumn(dense, 1, make([]byte, 6), nil))})))
	columnOf(must(batching.Decode(data)), "x").Type().Shape[0]++
	equal(t, columnOf(must(batching.Decode(data)), "x").Type().Shape, []int{2, 3})
}

func TestDamagedFrames(t *testing.T) {
	data := encode(sample())
	for n := range data {
		if _, err := batching.Decode(data[:n]); err == nil {
			t.Fatalf("the first %d of %d bytes were accepted", n, len(data))
		}
	}
	edited := func(old, replacement string) error {
		end := 8 + binary.LittleEndian.Uint64(data)
		header := strings.Replace(string(data[8:end]), old, replacement, 1)
		return errOf(batching.Decode(append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data[end:]...)))
	}
	refused(t, map[string]error{
		"1 bytes follow":          errOf(batching.Decode(append(bytes.Clone(data), 0))),
		"over the limit":          errOf(batching.Decode(bytes.Repeat([]byte{0xff}, 16))),
		"not a JSON object":       edited("{", "["),
		`its version is "2"`:      edited(`version":"1"`, `version":"2"`),
		`names "done" twice`:      edited(`"half":`, `"done":`),
		`of type "F128"`:          edited("F64", "F128"),
		"does not fit":            edited("[2,1,2]", "[4611686018427387904,4,2]"),
		"leave a gap, overlap":    edited("[0,16]", "[8,24]"),
		"lacks the U64 vector":    edited("__row_ids__", "ids"),
		"lacks the I64 vector":    edited("__offsets__.text", "__offsets__.other"),
		"unknown column kind":     edited(`"string"`, `"rope"`),
		`"hidden" has 1 rows`:     edited("[2,1,2]", "[1,2,2]"),
		"has no element type or ": edited(`.tokens":"ragged"`, `.tokens":"string"`),
	})
}

func FuzzDecode(f *testing.F) {
	f.Add(encode(sample()))
	for _, name := range sample().Names() {
		f.Add(encode(must(sample().Select(name))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		batch, err := batching.Decode(data)
		if err != nil {
			return
		}
		equal(t, must(batching.Decode(encode(batch))), batch)
		shards := must(batching.Scatter(batch, batching.Route{Kind: batching.Balance}, 2))
		equal(t, must(batching.Gather(batch.Rows(), shards...)).Len(), batch.Len())
		must(batch.Cast(batching.BF16))
	})
}

const readWithSafetensors = `
import sys
from safetensors import safe_open

with safe_open(sys.argv[1], "numpy") as frame:
    print(sorted(frame.metadata().items())[-2:])
    for name in sys.argv[2:]:
        tensor = frame.get_tensor(name)
        print(name, tensor.dtype, tensor.tolist())
`

func TestPythonSafetensorsReadsAFrame(t *testing.T) {
	python := cmp.Or(os.Getenv("CALLBOARD_PYTHON"), filepath.Join("..", ".tools", "venv", "bin", "python"))
	if output, err := exec.CommandContext(t.Context(), python, "-c", "import numpy, safetensors").CombinedOutput(); err != nil {
		stop := t.Skipf
		if os.Getenv("CI") == "true" {
			stop = t.Fatalf
		}
		stop("%s lacks numpy or safetensors, which make test installs: %v\n%s", python, err, output)
	}
	path := filepath.Join(t.TempDir(), "frame.safetensors")
	if err := os.WriteFile(path, encode(sample()), 0o600); err != nil {
		t.Fatal(err)
	}
	output, err := exec.CommandContext(t.Context(), python, "-c", readWithSafetensors, path,
		"__row_ids__", "done", "half", "hidden", "tokens", "__offsets__.tokens", "patches", "text").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	equal(t, string(output), `[('callboard.kind.tokens', 'ragged'), ('callboard.version', '1')]
__row_ids__ uint64 [9223372036854775808, 7]
done bool [True, False]
half float16 [0.5, -2.0]
hidden float64 [[[1.5, 2.0]], [[3.0, 4.0]]]
tokens int32 [1, 2, 3]
__offsets__.tokens int64 [0, 0, 3]
patches uint8 [[1, 2, 3]]
text uint8 [195, 169, 60]
`)
}
