package datareader

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func gzipped(text string) string {
	var packed strings.Builder
	writer := must(gzip.NewWriterLevel(&packed, gzip.BestSpeed))
	must(io.WriteString(writer, text))
	must(0, writer.Close())
	return packed.String()
}

func utf16LE(text string) string {
	return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
}

type message struct {
	Role    string `json:"role" parquet:"role,dict"`
	Content string `json:"content" parquet:"content"`
}

type truth struct {
	GroundTruth string  `json:"ground_truth" parquet:"ground_truth"`
	Note        *string `json:"note" parquet:"note,optional"`
}

type example struct {
	Text        string    `json:"text" parquet:"text"`
	Prompt      []message `json:"prompt" parquet:"prompt,list"`
	RewardModel truth     `json:"reward_model" parquet:"reward_model"`
	Tokens      []int32   `json:"tokens" parquet:"tokens"`
	Weight      float64   `json:"weight" parquet:"weight"`
	Index       int64     `json:"index" parquet:"index"`
	Hard        bool      `json:"hard" parquet:"hard"`
}

func openExamples(t testing.TB, paths ...string) (*Reader, error) {
	columns := append(texts("text", "answer"),
		spec.Column{Name: "tokens", Type: batching.Type{Kind: batching.Ragged, DType: batching.I32}},
		spec.Column{Name: "weight", Type: batching.Type{Kind: batching.Dense, DType: batching.F64}},
		spec.Column{Name: "prompt"}, spec.Column{Name: "reward_model"}, spec.Column{Name: "index"}, spec.Column{Name: "hard"})
	return actortest.Build[Reader](actortest.Context(t.Context(), actortest.Options{}),
		map[string]any{"paths": paths, "mapping": map[string]string{"answer": "reward_model.ground_truth"}, "columns": columns})
}

func asJSON(v any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	must(0, encoder.Encode(v))
	return strings.TrimSpace(text.String())
}

func asLines(examples []example) string {
	var file strings.Builder
	for _, e := range examples {
		file.WriteString(asJSON(e) + "\n")
	}
	return file.String()
}

func asTable(separator rune, crlf bool) func([]example) string {
	return func(examples []example) string {
		var file strings.Builder
		writer := csv.NewWriter(&file)
		writer.Comma, writer.UseCRLF = separator, crlf
		rows := [][]string{{"text", "prompt", "reward_model", "tokens", "weight", "index", "hard"}}
		for _, e := range examples {
			rows = append(rows, []string{e.Text, asJSON(e.Prompt), asJSON(e.RewardModel), asJSON(e.Tokens), asJSON(e.Weight), asJSON(e.Index), strings.ToUpper(asJSON(e.Hard))})
		}
		must(0, writer.WriteAll(rows))
		return file.String()
	}
}

func asParquet(options ...parquet.WriterOption) func([]example) string {
	return func(examples []example) string {
		var file bytes.Buffer
		must(0, parquet.Write(&file, examples, options...))
		return file.String()
	}
}

var writers = []struct {
	name  string
	write func([]example) string
}{
	{"jsonl", asLines},
	{"json", func(e []example) string { return asJSON(e) }},
	{"jsonl.gz", func(e []example) string { return gzipped(asLines(e)) }},
	{"csv", asTable(',', false)},
	{"parquet", asParquet(parquet.Compression(&parquet.Snappy), parquet.MaxRowsPerRowGroup(100_000))},

	{"windows.json", func(e []example) string { return "\ufeff" + strings.ReplaceAll(asLines(e), "\n", "\r\n\r\n") }},
	{"indented.json", func(e []example) string {
		var indented bytes.Buffer
		must(0, json.Indent(&indented, []byte(asJSON(e)), "", "\t"))
		return utf16LE(indented.String())
	}},
	{"jsonl.zst", func(e []example) string { return string(zstd.EncodeTo(nil, []byte(asLines(e)))) }},
	{"csv.gz", func(e []example) string { return gzipped(asTable(';', true)(e)) }},
	{"txt", func(e []example) string { return utf16LE(asTable('\t', true)(e)) }},
	{"small-pages", asParquet(parquet.PageBufferSize(16), parquet.MaxRowsPerRowGroup(3), parquet.DataPageVersion(1))},
	{"lz4", asParquet(parquet.Compression(&parquet.Lz4Raw), parquet.PageBufferSize(16))},
}

func TestADamagedLZ4PageIsNamed(t *testing.T) {
	file := []byte(asParquet(parquet.Compression(&parquet.Lz4Raw))([]example{{Text: "one page " + strings.Repeat("x", 1000)}}))
	const repeated = "one page x\x01\x00" // as literal text, and then from 1 byte back
	file[bytes.LastIndex(file, []byte(repeated))+len(repeated)-1] = 0xff
	_, err := openExamples(t, filepath.Join(write(t, "a.parquet", string(file)), "a.parquet"))
	requireMistake(t, err, "a.parquet", "damaged")
}

func TestAllFormatsGiveTheSameBatch(t *testing.T) {
	text := rapid.OneOf(rapid.StringOf(rapid.SampledFrom([]rune("a7 ,;\t\n\"'\\[]{}<é😀"))), rapid.SampledFrom([]string{"007", "1.50", "true", "null", "NaN", "[1, 2]"}))
	generator := rapid.Custom(func(t *rapid.T) example {
		e := example{
			Text: text.Draw(t, "text"), RewardModel: truth{text.Draw(t, "truth"), rapid.Ptr(text, true).Draw(t, "note")},
			Tokens: append([]int32{}, rapid.SliceOf(rapid.Int32()).Draw(t, "tokens")...), Prompt: []message{},
			Weight: rapid.Float64().Draw(t, "weight"), Index: rapid.Int64().Draw(t, "index"), Hard: rapid.Bool().Draw(t, "hard"),
		}
		for _, content := range rapid.SliceOfN(text, 0, 3).Draw(t, "prompt") {
			e.Prompt = append(e.Prompt, message{"user", content})
		}
		return e
	})
	dir := t.TempDir()
	rapid.Check(t, func(rt *rapid.T) {
		// The records are dealt to two files of any formats.
		examples := rapid.SliceOfN(generator, 2, 8).Draw(rt, "examples")
		cut := rapid.IntRange(1, len(examples)-1).Draw(rt, "cut")
		var paths []string
		for i, part := range [][]example{examples[:cut], examples[cut:]} {
			writer := writers[rapid.Uint32().Draw(rt, "format")%uint32(len(writers))]
			paths = append(paths, filepath.Join(dir, fmt.Sprint(i, ".", writer.name)))
			must(0, os.WriteFile(paths[i], []byte(writer.write(part)), 0o600))
		}
		r, err := openExamples(t, paths...)
		if err != nil {
			rt.Fatal(err)
		}
		defer r.Close(t.Context())
		numbers := rapid.SliceOfN(rapid.Int64Range(0, int64(len(examples)-1)), 1, 12).Draw(rt, "numbers")
		batch := must(r.Read(t.Context(), numbers))
		var types []string
		for _, name := range batch.Names() {
			column, _ := batch.Column(name)
			types = append(types, name+" "+column.Type().String())
		}
		if got := strings.Join(types, ", "); got != "answer string, hard bool, index i64, prompt json, reward_model json, text string, tokens ragged i32, weight f64" {
			rt.Fatal(got)
		}
		for i, record := range must(batch.Records()) {
			var got struct {
				example
				Answer string
			}
			must(0, json.Unmarshal([]byte(asJSON(record)), &got))
			if expected := examples[numbers[i]]; asJSON(got.example) != asJSON(expected) || got.Answer != expected.RewardModel.GroundTruth {
				rt.Fatalf("%v: got %s, want %s", paths, asJSON(record), asJSON(expected))
			}
		}
	})
}

func plainExamples(n int) []example {
	random := rand.New(rand.NewPCG(1, 2))
	examples := make([]example, n)
	for i := range examples {
		var question strings.Builder
		for range 40 {
			fmt.Fprintf(&question, "%x ", random.Uint32N(1<<20))
		}
		examples[i] = example{Text: fmt.Sprint("row ", i), Prompt: []message{{"user", question.String()}}, RewardModel: truth{GroundTruth: fmt.Sprint(i)}, Tokens: []int32{1, 2, 3}, Weight: 0.5, Index: int64(i)}
	}
	return examples
}

// A damaged file is a mistake, or else all its records can be read.
func FuzzParquet(f *testing.F) {
	f.Add([]byte(asParquet()(plainExamples(2))))
	f.Fuzz(func(t *testing.T, file []byte) {
		r, err := openAs(t, "d.parquet", string(file), true)
		if err != nil {
			if wire.AsFailure(err, wire.User).GetCode() != wire.Invalid {
				t.Fatal(err)
			}
			return
		}
		for number := range min(r.info.Records, 100) {
			read(t, r, number)
		}
	})
}

// BenchmarkScale sets a reader up, and then reads every record once in random order.
func BenchmarkScale(b *testing.B) {
	for _, writer := range writers[:5] {
		for _, records := range []int{50_000, 500_000} {
			b.Run(fmt.Sprintf("%s/%d", writer.name, records), func(b *testing.B) {
				path := filepath.Join(write(b, "d."+writer.name, writer.write(plainExamples(records))), "d."+writer.name)
				var setup, reading time.Duration
				peak := watchHeap()
				for b.Loop() {
					start := cpuTime()
					r := must(openExamples(b, path))
					setup, start = setup+cpuTime()-start, cpuTime()
					numbers := make([]int64, 1000)
					for first := 0; first < records; first += len(numbers) {
						for i := range numbers {
							numbers[i] = int64(first+i) * 618_033 % int64(records)
						}
						batch := must(r.Read(b.Context(), numbers))
						if index, _ := batch.Column("index"); !slices.Equal(must(batching.AsScalars[int64](index)), numbers) {
							b.Fatal("other records came back")
						}
					}
					reading += cpuTime() - start
					must(0, r.Close(b.Context()))
				}
				b.ReportMetric(setup.Seconds()/float64(b.N), "setup-cpu-s")
				b.ReportMetric(reading.Seconds()/float64(b.N), "read-cpu-s")
				b.ReportMetric(float64(peak())/1e6, "heap-MB")
				b.ReportMetric(float64(must(os.Stat(path)).Size())/1e6, "file-MB")
			})
		}
	}
}

// cpuTime stays the same on a busy machine, where the clock's time does not.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// watchHeap samples the heap in use, garbage included, until the returned function is called.
func watchHeap() (peak func() uint64) {
	runtime.GC()
	runtime.GC() // the first only retires what the writers pooled
	result := make(chan uint64)
	go func() {
		var most uint64
		for ticks := time.Tick(10 * time.Millisecond); ; {
			select {
			case result <- most:
				return
			case <-ticks:
				var stats runtime.MemStats
				runtime.ReadMemStats(&stats)
				most = max(most, stats.HeapInuse)
			}
		}
	}()
	return func() uint64 { return <-result }
}
