package rowwriter_test

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/builtin/rowwriter"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, path string) *rowwriter.Writer {
	t.Helper()
	w, err := actortest.Build[rowwriter.Writer](actortest.Context(t.Context(), actortest.Options{}), map[string]any{"path": path})
	ok(t, err)
	t.Cleanup(func() { ok(t, w.Close(t.Context())) })
	return w
}

func write(t *testing.T, w *rowwriter.Writer, n int) {
	t.Helper()
	batch, err := batching.New(map[string]batching.Column{"n": batching.FromScalars([]int{n})})
	ok(t, err)
	ok(t, w.Write(t.Context(), batch))
}

func expect(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("the file has %q (%v), want %q", got, err, want)
	}
}

func TestValuesAreExact(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rows.jsonl")
	chat, err := batching.FromJSON([]any{map[string]string{"role": "<user>"}, nil})
	ok(t, err)
	batch, err := batching.New(map[string]batching.Column{
		"big":  batching.FromScalars([]int64{math.MaxInt64, 0}),
		"chat": chat,
		"f":    batching.FromRagged([][]float32{{0.1, 1}, {float32(math.NaN()), float32(math.Inf(1)), float32(math.Inf(-1))}}),
		"text": batching.FromStrings([]string{"<<a&b>>", "é\n"}),
	})
	ok(t, err)
	ok(t, start(t, path).Write(t.Context(), batch))
	expect(t, path, `{"big":9223372036854775807,"chat":{"role":"<user>"},"f":[0.1,1.0],"text":"<<a&b>>"}
{"big":0,"chat":null,"f":["NaN","+Inf","-Inf"],"text":"é\n"}
`)
}

func TestLoadDropsLaterRowsAndFencesTheStaleWriter(t *testing.T) {
	path, checkpoint := filepath.Join(t.TempDir(), "rows.jsonl"), actor.Checkpoint{Dir: t.TempDir()}
	stale := start(t, path)
	write(t, stale, 1)
	ok(t, stale.Save(t.Context(), checkpoint))
	write(t, stale, 2)
	ok(t, os.WriteFile(filepath.Join(filepath.Dir(path), ".rows.jsonl.new-KILLED"), nil, 0o600))

	fresh := start(t, path)
	expect(t, path, "{\"n\":1}\n{\"n\":2}\n")
	ok(t, fresh.Load(t.Context(), checkpoint))
	write(t, fresh, 3)
	write(t, stale, 4)
	expect(t, path, "{\"n\":1}\n{\"n\":3}\n")

	ok(t, fresh.Load(t.Context(), checkpoint))
	expect(t, path, "{\"n\":1}\n")
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("the folder has %v", entries)
	}
}

func TestWithoutLoadTheFileStartsEmpty(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rows.jsonl")
	stale := start(t, path)
	write(t, stale, 1)
	fresh := start(t, path)
	write(t, fresh, 2)
	write(t, stale, 3)
	expect(t, path, "{\"n\":2}\n")
	ok(t, start(t, path).Save(t.Context(), actor.Checkpoint{Dir: t.TempDir()}))
	expect(t, path, "")
}

func TestLoadRefusesWhatItCannotContinue(t *testing.T) {
	for state, want := range map[string]string{
		`{"version":1,"offset":9}`: "no longer has the 9 bytes",
		`{"version":2,"offset":0}`: "newer release",
		`{"version":1,"off`:        "damaged",
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, "rows.jsonl")
		ok(t, os.WriteFile(path, []byte("{}\n"), 0o600))
		ok(t, os.WriteFile(filepath.Join(dir, "row-writer.json"), []byte(state), 0o600))
		err := start(t, path).Load(t.Context(), actor.Checkpoint{Dir: dir})
		if wire.AsFailure(err, wire.User).GetCode() != wire.Invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", state, err, want)
		}
		expect(t, path, "{}\n")
	}
}

func TestTwoWritersAreRefused(t *testing.T) {
	err := actortest.Group(t.Context(), make([]actortest.Options, 2), func(ctx context.Context, _ int) error {
		return new(rowwriter.Writer).Setup(ctx)
	})
	if err == nil {
		t.Error("two replicas were set up")
	}
}
