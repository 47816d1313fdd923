package openai

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == engineArg {
		log.Fatal(runEngine(os.Args[2:]))
	}
	goleak.VerifyTestMain(m)
}

type object = map[string]any

// handler is given each request's JSON.
type handler func(w http.ResponseWriter, r *http.Request, body object)

// connect returns an actor for a mock server on loopback.
func connect(t *testing.T, config object, handle handler) *Compatible {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body object
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil && r.Context().Err() == nil {
			t.Errorf("the request is no JSON: %v", err)
		}
		handle(w, r, body)
	}))
	t.Cleanup(server.Close)
	settings := object{"url": server.URL + "/v1/", "model": "m"}
	maps.Copy(settings, config)
	c, err := actortest.Build[Compatible](rows(t, 0), settings)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close(context.Background())) })
	return c
}

func rows(t *testing.T, n int) context.Context {
	return actortest.Context(t.Context(), actortest.Options{Call: actor.Call{Rows: batching.NumberedRows(n)}})
}

func say(w http.ResponseWriter, text string) {
	_ = json.NewEncoder(w).Encode(object{"choices": []object{{"message": object{"content": text}, "finish_reason": "stop"}}})
}

func always(answer string) handler {
	return func(w http.ResponseWriter, _ *http.Request, _ object) { fmt.Fprint(w, answer) }
}

func generate(ctx context.Context, c *Compatible, prompts ...string) (Samples, error) {
	var args GenerateArgs
	args.SetDefaults()
	return c.Generate(ctx, Prompts{Prompt: batching.FromStrings(prompts)}, args)
}

func batchOf(t *testing.T, columns map[string]batching.Column) *batching.Batch {
	t.Helper()
	batch, err := batching.New(columns)
	must(t, err)
	return batch
}

func jsonColumn(t *testing.T, values ...json.RawMessage) batching.Column {
	t.Helper()
	column, err := batching.FromJSON(values)
	must(t, err)
	return column
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func fails(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

func isInvalid(err error) bool {
	failure, ok := errors.AsType[*wire.Failure](err)
	return ok && failure.Code == wire.Invalid
}
