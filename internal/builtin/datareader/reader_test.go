package datareader

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/callctx"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/builtin/datareader/formats"
)

func want(kind batching.Kind, dtype batching.DType, shape ...int) spec.Column {
	return spec.Column{Name: "x", Type: batching.Type{Kind: kind, DType: dtype, Shape: shape}}
}

func anyShape(c spec.Column) spec.Column { c.AnyShape = true; return c }
func optional(c spec.Column) spec.Column { c.Optional = true; return c }

// lines makes a file whose key x has these values, where "" leaves it out.
func lines(values ...string) string {
	var file strings.Builder
	for _, value := range values {
		if value == "" {
			file.WriteString("{}\n")
		} else {
			file.WriteString(`{"x": ` + value + "}\n")
		}
	}
	return file.String()
}

func openIn(ctx context.Context, t testing.TB, config map[string]any) (*Reader, error) {
	r, err := actortest.Build[Reader](ctx, config)
	if err == nil {
		t.Cleanup(func() { _ = r.Close(ctx) })
	}
	return r, err
}

// write makes files, given as a name and its content in turn, and returns their folder.
func write(t testing.TB, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for file := range slices.Chunk(files, 2) {
		path := filepath.Join(dir, file[0])
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(file[1]), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func openConfig(t testing.TB, config map[string]any) (*Reader, error) {
	return openIn(actortest.Context(t.Context(), actortest.Options{}), t, config)
}

func requireMistake(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if wire.AsFailure(err, wire.User).GetCode() != wire.Invalid || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want a mistake with %q", err, part)
		}
	}
}

func open(t *testing.T, content string, all bool, columns ...spec.Column) (*Reader, error) {
	t.Helper()
	return openAs(t, "d.jsonl", content, all, columns...)
}

func openAs(t *testing.T, name, content string, all bool, columns ...spec.Column) (*Reader, error) {
	t.Helper()
	return openConfig(t, map[string]any{"paths": []string{filepath.Join(write(t, name, content), name)}, "columns": columns, "all_columns": all})
}

// read shows each column's type and values, and checks the type against Inspect's.
func read(t *testing.T, r *Reader, numbers ...int64) string {
	t.Helper()
	batch, err := r.Read(t.Context(), numbers)
	if err != nil {
		t.Fatal(err)
	}
	records, err := batch.Records()
	if err != nil {
		t.Fatal(err)
	}
	var shown []string
	for _, name := range batch.Names() {
		column, _ := batch.Column(name)
		shown = append(shown, fmt.Sprintf("%s %s:", name, column.Type()))
		for _, record := range records {
			shown = append(shown, string(record[name]))
		}
		info, _ := r.Inspect(t.Context())
		for _, told := range info.Columns {
			if told.Name == name && !told.Equal(column.Type()) {
				t.Errorf("Inspect gives %s as %s, and Read as %s", name, told.Type, column.Type())
			}
		}
	}
	return strings.Join(shown, " ")
}

func TestTypes(t *testing.T) {
	var inferred spec.Column
	for _, c := range []struct {
		column spec.Column
		file   string
		want   string
	}{
		{inferred, lines(`"a"`, `"<é>"`), `string: "a" "<é>"`},
		{inferred, lines(`true`, `false`), `bool: true false`},
		{inferred, lines(`9007199254740993`, `-1`), `i64: 9007199254740993 -1`},
		{inferred, lines(`1`, `2`, `0.5`), `f64: 1.0 2.0`},
		{inferred, lines(`9007199254740993`, `0.5`), `json: 9007199254740993 0.5`},
		{inferred, lines(`99999999999999999999`, `1`), `json: 99999999999999999999 1`},
		{inferred, lines(`1e999`, `1`), `json: 1e999 1`},
		{inferred, lines(`[ 1, 2 ]`, `[]`), `ragged i64: [1,2] []`},
		{inferred, lines(`[1]`, `[2.5]`), `ragged f64: [1.0] [2.5]`},
		{inferred, lines(`[]`, `[ ]`), `json: [] []`},
		{inferred, lines(`[1, "2,3"]`, `[[1,2]]`), `json: [1,"2,3"] [[1,2]]`},
		{inferred, lines(`{"b": "<", "a": 1.50}`, `null`), `json: {"b":"<","a":1.50} null`},
		{inferred, lines(``, `1`), `json: null 1`},
		{inferred, lines(`1.50`, `"1/2"`), `string: "1.50" "1/2"`},
		{inferred, lines(`1`, `null`, `"a"`), `json: "1" null`},
		{inferred, lines(`"a"`, `NaN`), `json: "a" null`},
		{inferred, lines(`NaN`, `"-Inf"`, `1`), `f64: "NaN" "-Inf"`},
		{inferred, lines(`"NaN"`, `"NaN"`), `string: "NaN" "NaN"`},
		{inferred, lines(`{"NaN": -Infinity}`, `[NaN]`), `json: {"NaN":"-Inf"} ["NaN"]`},

		{want("", ""), lines(`1`, `2`), `i64: 1 2`},
		{want(batching.String, ""), lines(`18.50`, `"a\nb"`), `string: "18.50" "a\nb"`},
		{want(batching.String, ""), lines(`[{"role": "user", "content": "a"}]`, `[{"role": "user", "content": [{"type": "text", "text": "b"}]}]`), `string: "a" "b"`},
		{want("", ""), lines(`[{"role": "user", "content": "a"}]`, `"b"`), `json: [{"role":"user","content":"a"}] "b"`},
		{want(batching.Dense, batching.F32), lines(`"0.5"`, `Infinity`), `f32: 0.5 "+Inf"`},
		{want(batching.Bytes, ""), lines(`"hi"`, `""`), `bytes: "aGk=" ""`},
		{want(batching.JSON, ""), lines(`1`, `2`), `json: 1 2`},
		{optional(want(batching.JSON, "")), lines(``, `2`), `json: null 2`},
		{want(batching.Dense, batching.F32), lines(`0.1`, `"-Inf"`), `f32: 0.1 "-Inf"`},
		{want(batching.Dense, batching.I32), lines(`3.0`, `true`), `i32: 3 1`},
		{want(batching.Dense, batching.U64), lines(`18446744073709551615`, `0`), `u64: 18446744073709551615 0`},
		{want(batching.Dense, batching.Bool), lines(`true`, `0`), `bool: true false`},
		{want(batching.Dense, ""), lines(`1`, `2`), `i64: 1 2`},
		{want(batching.Ragged, ""), lines(`[1]`, `[0.5]`), `ragged f64: [1.0] [0.5]`},
		{want(batching.Ragged, batching.I32), lines(`[]`, `[1,2]`), `ragged i32: [] [1,2]`},
		{want(batching.Dense, batching.I8, 2), lines(`[1,2]`, `[3,4]`), `i8[2]: [1,2] [3,4]`},
		{anyShape(want(batching.Dense, batching.I8)), lines(`[[1],[2]]`, `[[3],[4]]`), `i8[2 1]: [[1],[2]] [[3],[4]]`},
		{anyShape(want(batching.Ragged, batching.U8)), lines(`[]`, `[[1,2]]`), `ragged u8[2]: [] [[1,2]]`},
	} {
		var columns []spec.Column
		if c.column.Name != "" {
			columns = append(columns, c.column)
		}
		r, err := open(t, c.file, columns == nil, columns...)
		if err != nil {
			t.Errorf("%q: %v", c.file, err)
		} else if got := read(t, r, 0, 1); got != "x "+c.want {
			t.Errorf("%q: got %s, want x %s", c.file, got, c.want)
		}
	}
}

func TestMistakes(t *testing.T) {
	text := want(batching.String, "")
	var manyKeys strings.Builder
	for i := range formats.MaxColumns + 1 {
		fmt.Fprintf(&manyKeys, "{\"k%d\": 0}\n", i)
	}
	for _, c := range []struct {
		column spec.Column
		file   string
		want   string
	}{
		{text, "", ": the file is empty"},
		{text, "\ufeff\r\n \n", " has no records"},
		{text, "[]", " has no records"},
		{text, lines(`"a"`) + "\n" + `{"x": "b`, ":3: broken JSON after `{\"x\": \"` (unexpected end"},
		{text, lines(`1`) + "{\"x\": 2\n" + lines(`3`), ":2: broken JSON"},
		{text, "[\r\n{\r\n\"x\": 1\r\n},\r\n{\r\n\"x\": 2\r\n\"y\": 3}]", ":6: broken JSON after `\"x\": 2`"},
		{text, "{\"x\": 1\n" + lines(`2`), ":1: broken JSON"},
		{text, "[" + lines(`1`), ":2: the file ends before its array does"},
		{text, `{"x": 1, }`, "remove the last comma"},
		{text, `{'x': 1}`, "json.dumps"},
		{text, `{"x": 1, "x": 2}`, `:1: the record has the key "x" twice`},
		{text, `{NaN: 1}`, "broken JSON"},
		{text, "{\"x\": \x01\"aGk=\"}", "broken JSON"},
		{text, lines(`NaN`), `"x" is NaN, but a stage reads it as string; give it a value`},
		{text, "null\n", `:1: "null" is where a record should start`},
		{text, `["a", "b"]`, "write each as an object"},
		{text, "// data\n" + lines(`1`), "JSON has no comments"},
		{text, "```json\n" + lines(`1`), "code fence"},
		{text, "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
		{text, "PAR1 and no more", "damaged or cut short"},
		{text, gzipped(strings.Repeat(lines(`1`), 99))[:30], "damaged or cut short"},
		{text, `{"x": {"0": "a", "1": "b"}}`, `orient="records"`},
		{text, `{"version": 1, "data": [{"x": "a"}, {"x": "b"}]}`, "jq -c '.data[]'"},
		{text, lines(`1`, "\"caf\xe9\""), ":2: the byte 0xE9 is not UTF-8"},
		{text, lines(`1`, strings.Repeat("[", 100)), ":2: the record is nested more deeply than the limit of 100 levels"},
		{text, manyKeys.String(), ":10001: the data passes the limit of 10000 different keys"},
		{text, lines(`[{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]`), "holds 2 messages, but a stage reads it as string"},
		{text, lines(`[{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]`), "`columns: {x: x.-1.content}` under `data`"},
		{text, lines(`[{"role": "user", "content": [{"type": "image"}]}]`), "only a message of plain text"},
		{text, lines(`{"style": null, "truth": "7"}`), "`columns: {x: x.truth}`"},
		{text, `{"__row_ids__": 1}`, `:1: column name "__row_ids__"`},
		{text, lines(`1`, ``), `:2: "x" is missing, though `},
		{want("", ""), lines(``, ``, `1`), `d.jsonl:3 has it`},
		{optional(text), lines(`1`, ``), `:2: "x" is missing`},
		{text, lines(`1`, `null`), `:2: "x" is null, but a stage reads it as string; give it a value`},
		{text, lines(`["` + strings.Repeat("é", 99) + `"]`), `é…, but a stage reads it as string; write it as text`},
		{want(batching.Dense, batching.F32), lines(`"1,5"`), `"x" is "1,5", but a stage reads it as f32; write numbers only`},
		{want(batching.Dense, batching.F32), lines(`{"a":1}`), "write numbers only"},
		{want(batching.Dense, batching.F32), lines(`1e39`), "wider type"},
		{want(batching.Dense, batching.F16), lines(`70000`), "wider type"},
		{want(batching.Dense, batching.F32), lines(`[1]`), "write a single number"},
		{want(batching.Dense, batching.I64), lines(`1.5`), "whole number"},
		{want(batching.Dense, batching.I64), lines(`"NaN"`), "whole number"},
		{want(batching.Dense, batching.U64), lines(`-1`), "whole number"},
		{want(batching.Dense, batching.I8), lines(`128`), "does not fit in i8"},
		{want(batching.Dense, batching.Bool), lines(`"yes"`), "true or false"},
		{want(batching.Ragged, batching.I32), lines(`1`), "a list of numbers"},
		{anyShape(want(batching.Dense, batching.I32)), lines(`[1]`, `[1,2]`), `:2: "x" is [1,2], but a stage reads it as i32[1]`},
	} {
		_, err := open(t, c.file, true, c.column)
		requireMistake(t, err, "d.jsonl", c.want)
	}
}

func TestARecordOverTheLimitIsRefused(t *testing.T) {
	// Each gzip member is a mebibyte of the same record.
	filling := strings.Repeat(gzipped(strings.Repeat("a", 1<<20)), formats.MaxRecordBytes>>20)
	for _, start := range []string{"{}\n{\"x\": \"", "x\n\""} {
		_, err := openAs(t, "d.gz", gzipped(start)+filling, true)
		requireMistake(t, err, "d.gz:2: the record is over the limit of 64 MiB")
	}
}

func TestRecordsAreFoundInAnUntidyFile(t *testing.T) {
	long := strings.Repeat("y", 200_000)
	r, err := open(t, "\ufeff{\"x\": 0}\r\n\r\n  \n{\"pad\": \""+long+"\", \"x\": 1}\n\ufeff {\"x\": 2}\t", false, want("", ""))
	if err != nil {
		t.Fatal(err)
	}
	if got := read(t, r, 2, 0, 2, 1); got != "x i64: 2 0 2 1" {
		t.Errorf("got %s", got)
	}
	if got := read(t, r); got != "x i64:" {
		t.Errorf("for no records, got %s", got)
	}
	info, _ := r.Inspect(t.Context())
	if got, _ := json.Marshal(info); string(got) != `{"records":3,"columns":[{"name":"pad","kind":"json"},{"name":"x","kind":"dense","dtype":"I64"}],"digest":"`+info.Digest+`","parts":[{"name":"`+r.Paths[0]+`","records":3}]}` {
		t.Errorf("Inspect gives %s", got)
	}
	for _, outside := range []int64{-1, 3} {
		if _, err := r.Read(t.Context(), []int64{outside}); err == nil {
			t.Errorf("record %d was read", outside)
		}
	}
	if err := os.WriteFile(r.Paths[0], []byte(strings.Repeat("z", 2*len(long))), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := r.Read(t.Context(), []int64{2}); err == nil || !strings.Contains(err.Error(), "has changed") {
		t.Errorf("from a file that was overwritten, got %v", err)
	}
}

func TestRecordsInARowAreReadAcrossWindows(t *testing.T) {
	var values []string
	var records []int64
	for n := range int64(aheadBytes / 4) {
		values, records = append(values, fmt.Sprint(n)), append(records, n)
	}
	r, err := open(t, lines(values...), false, want("", ""))
	if err != nil {
		t.Fatal(err)
	}
	if got := read(t, r, append(records, 0, 1)...); got != "x i64: "+strings.Join(values, " ")+" 0 1" {
		t.Errorf("got %.200s", got)
	}
	if err := os.Truncate(r.Paths[0], aheadBytes+5); err != nil {
		t.Fatal(err)
	}
	if _, err := r.Read(t.Context(), records); err == nil || !strings.Contains(err.Error(), "has changed") {
		t.Errorf("from a file that was cut short, got %v", err)
	}
}

func TestLongListsAreReadInSeveralParts(t *testing.T) {
	var lists []string
	for n := range 5 {
		lists = append(lists, "["+strings.Repeat(fmt.Sprint(n, ","), maxLeaves/2)+"7]")
	}
	r, err := open(t, lines(lists...), false, want(batching.Ragged, batching.I32))
	if err != nil {
		t.Fatal(err)
	}
	if got := read(t, r, 0, 1, 2, 3, 4); !strings.HasSuffix(got, ": "+strings.Join(lists, " ")) {
		t.Errorf("got %.200s", got)
	}
}

func TestAColumnThatNoLineHasIsLeftOut(t *testing.T) {
	const file = `{"__index_level_0__": 5}`
	for all, expected := range map[bool]string{false: "__record__ i64: 0 0", true: "__index_level_0__ i64: 5 5"} {
		r, err := open(t, file, all, want(batching.String, ""))
		if err != nil {
			t.Fatal(err)
		}
		if got := read(t, r, 0, 0); got != expected {
			t.Errorf("got %s, want %s", got, expected)
		}
	}
}

func TestMessagesNameTheOriginalPath(t *testing.T) {
	root := t.TempDir()
	ctx := actortest.Context(t.Context(), actortest.Options{})
	callctx.From(ctx).Identity.ShippedRoot = root
	if err := os.WriteFile(filepath.Join(root, "shipped.jsonl"), []byte("{}\n{"), 0o600); err != nil {
		t.Fatal(err)
	}
	for path, expected := range map[string]string{
		"/shipped.jsonl": "/shipped.jsonl:2: broken JSON",
		"/absent.jsonl":  "cannot open /absent.jsonl: no such file",
		"/dev/null":      "/dev/null is not a regular file",
		"/ship*.jsonl":   "/shipped.jsonl:2: broken JSON",
	} {
		_, err := openIn(ctx, t, map[string]any{"paths": []string{path}})
		if wire.AsFailure(err, wire.User).GetCode() != wire.Invalid || !strings.HasPrefix(err.Error(), expected) {
			t.Errorf("got %v, want %q", err, expected)
		}
	}
}

// Whatever Setup accepts, Read must deliver.
func FuzzReader(f *testing.F) {
	wants := []spec.Column{
		want("", ""), want(batching.String, ""), want(batching.Dense, ""), want(batching.Ragged, ""), want(batching.Ragged, batching.I8),
		anyShape(want(batching.Dense, "")), anyShape(want(batching.Ragged, batching.F16)), optional(want(batching.JSON, "")),
	}
	for i, file := range []string{lines(`[1, 2.5]`, `[]`), lines(`"a"`, `1`), lines(`true`, `2`), lines(`[true]`, `[]`), lines(`[1]`), lines(`[[1]]`), lines(`[]`, `[[1]]`), lines(``, `{}`)} {
		f.Add(file, uint8(i))
		f.Add("x;y\n"+[]string{`"[1, 2]";1,5`, "007;\"a\nb\"", "1,5;{'a': None}", "TRUE;nan"}[i%4]+"\n", uint8(i))
	}
	f.Fuzz(func(t *testing.T, file string, choice uint8) {
		r, err := openAs(t, "d", file, true, wants[int(choice)%len(wants)])
		if err != nil {
			if wire.AsFailure(err, wire.User).GetCode() != wire.Invalid {
				t.Fatal(err)
			}
			return
		}
		for number := range r.info.Records {
			read(t, r, number, 0)
		}
	})
}
