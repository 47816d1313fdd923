package openai

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/callboard/callboard/actor"
)

// attach gives a preset a mock server that always answers the same, and returns what it has been asked since last time.
func attach(t *testing.T, p *Preset, answer string) (asked func() []string) {
	requests := make(chan string, 16)
	p.ScratchDir = t.TempDir()
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		body = regexp.MustCompile(regexp.QuoteMeta(p.ScratchDir)+`/[^"]+`).ReplaceAll(body, []byte("DIR"))
		requests <- strings.TrimSpace(fmt.Sprintf("%s %s", r.URL, body))
		fmt.Fprint(w, answer)
	}))
	t.Cleanup(mock.Close)
	p.client = p.newClient("", "")
	p.server = &server{root: mock.URL, stop: func() {}}
	t.Cleanup(func() { must(t, p.Close(context.Background())) })
	return func() (asked []string) {
		for len(requests) > 0 {
			asked = append(asked, <-requests)
		}
		return asked
	}
}

var (
	allParts    = []actor.Part{actor.Weights, actor.Optimizer, actor.Cache}
	someWeights = slices.Values([][]actor.Weight{
		{actor.NewWeight("a", []int{1, 3}, []uint8{1, 2, 3}), actor.NewWeight("b", nil, []float32{1})},
		{actor.NewWeight("c", []int{1}, []int8{4})},
	})
)

func TestVLLMSleepsAndReloads(t *testing.T) {
	v, ctx := new(VLLM), t.Context()
	asked := attach(t, &v.Preset, "")
	did := func(err error, want ...string) {
		t.Helper()
		must(t, err)
		equal(t, asked(), want)
	}
	did(v.Offload(ctx, allParts[1:2]))
	did(v.Offload(ctx, allParts), "/sleep?level=1")
	did(v.Onload(ctx, allParts[:1]), "/wake_up?tags=weights")
	did(v.ImportWeights(ctx, someWeights), `/collective_rpc {"kwargs":{"weights_path":"DIR"},"method":"reload_weights"}`, "/reset_prefix_cache")
	did(v.Onload(ctx, allParts), "/wake_up?tags=kv_cache")
	did(v.Onload(ctx, allParts))
	did(v.Offload(ctx, allParts[1:]), "/sleep?level=1", "/wake_up?tags=weights")
	did(v.Offload(ctx, allParts[:1]), "/sleep?level=2")
	did(v.Onload(ctx, allParts), "/wake_up?tags=weights&tags=kv_cache")
}

func TestSGLangReleasesAndReloads(t *testing.T) {
	s, ctx := new(SGLang), t.Context()
	asked := attach(t, &s.Preset, "null")
	must(t, s.Offload(ctx, allParts[1:2]))
	must(t, s.Offload(ctx, allParts))
	must(t, s.Onload(ctx, allParts[:1]))
	must(t, s.ImportWeights(ctx, someWeights))
	equal(t, asked(), []string{
		`/release_memory_occupation {"tags":["weights","kv_cache"]}`, `/resume_memory_occupation {"tags":["weights"]}`,
		`/update_weights_from_disk {"flush_cache":true,"model_path":"DIR"}`,
	})
}

func TestAReloadThatFailsWithStatus200(t *testing.T) {
	v := new(VLLM)
	attach(t, &v.Preset, `{"success": false}`)
	fails(t, v.ImportWeights(t.Context(), someWeights), "failed")
	left, _ := os.ReadDir(v.ScratchDir)
	equal(t, len(left), 0)
}

func TestTheCheckpointsLayout(t *testing.T) {
	must(t, withCheckpoint(t.TempDir(), someWeights, func(dir string) error {
		index, err := os.ReadFile(filepath.Join(dir, "model.safetensors.index.json"))
		must(t, err)
		equal(t, string(index), `{"metadata":{"total_size":8},"weight_map":{"a":"model-00001.safetensors","b":"model-00001.safetensors","c":"model-00002.safetensors"}}`)
		file, err := os.ReadFile(filepath.Join(dir, "model-00001.safetensors"))
		must(t, err)
		end := 8 + binary.LittleEndian.Uint64(file)
		equal(t, strings.TrimRight(string(file[8:end]), " "),
			`{"__metadata__":{"format":"pt"},"a":{"data_offsets":[4,7],"dtype":"U8","shape":[1,3]},"b":{"data_offsets":[0,4],"dtype":"F32","shape":[]}}`)
		equal(t, file[end:], []byte{0, 0, 0x80, 0x3f, 1, 2, 3})
		equal(t, end%8, 0)
		return nil
	}))
}

func TestOnlyAbandonedCheckpointsAreRemoved(t *testing.T) {
	scratch, old := t.TempDir(), time.Now().Add(-time.Hour)
	must(t, withCheckpoint(scratch, someWeights, func(inUse string) error {
		abandoned, unrelated := filepath.Join(scratch, "callboard-weights-0"), filepath.Join(scratch, "weights")
		for _, dir := range []string{inUse, abandoned, unrelated} {
			must(t, os.MkdirAll(dir, 0o700))
			must(t, os.Chtimes(dir, old, old))
		}
		must(t, withCheckpoint(scratch, someWeights, func(string) error { return nil }))
		left, err := filepath.Glob(filepath.Join(scratch, "*"))
		equal(t, left, []string{inUse, unrelated})
		return err
	}))
}
