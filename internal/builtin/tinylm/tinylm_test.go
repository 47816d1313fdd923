package tinylm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func seeded(t *testing.T, seed uint64) context.Context {
	return actortest.Context(t.Context(), actortest.Options{Seed: seed})
}

func newLM(t *testing.T, seed uint64) *LM { return must(actortest.Build[LM](seeded(t, seed), nil)) }

func prompts(n int) *batching.Batch {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = fmt.Sprint(100 + i*i*377)
	}
	return must(codecOfPrompts.Encode(asking(texts...)))
}

func asking(texts ...string) Prompts { return Prompts{batching.FromStrings(texts)} }

func generate(t *testing.T, lm *LM, input *batching.Batch) Samples {
	return must(codecOfSamples.Decode(must(actortest.Call(seeded(t, 5), lm, "generate", input, nil)), nil))
}

func export(ctx context.Context, lm *LM) (weights []actor.Weight, err error) {
	err = lm.ExportWeights(ctx, func(w actor.Weight) error { weights = append(weights, w); return nil })
	return weights, err
}

func importFrom(t *testing.T, to *LM, weights []actor.Weight) error {
	return to.ImportWeights(t.Context(), slices.Chunk(weights, 3))
}

func TestFirstWeightsFollowFromTheSeed(t *testing.T) {
	if !slices.Equal(newLM(t, 1).model.Params(), newLM(t, 1).model.Params()) || slices.Equal(newLM(t, 1).model.Params(), newLM(t, 2).model.Params()) {
		t.Error("weights must be equal for one seed, and differ for two")
	}
}

func TestASampleDependsOnItsRowAlone(t *testing.T) {
	lm, input := newLM(t, 1), prompts(12)
	whole := generate(t, lm, input)
	for i, row := range []int{9, 2} {
		if part := generate(t, lm, input.Take([]int{9, 2})); !slices.Equal(part.LogProbs[i], whole.LogProbs[row]) || part.Response[i] != whole.Response[row] {
			t.Errorf("row %d gives %q in a part, and %q in the whole", row, part.Response[i], whole.Response[row])
		}
	}
	in := Responses{Prompt: must(codecOfPrompts.Decode(input, nil)).Prompt, ResponseTokens: whole.ResponseTokens}
	if diff := cmp.Diff(whole.LogProbs, must(lm.LogProbs(seeded(t, 0), in, Sampling{})).LogProbs); diff != "" {
		t.Errorf("log_probs differs from generate:\n%s", diff)
	}
}

func TestBadInputIsInvalid(t *testing.T) {
	ctx, lm := seeded(t, 1), newLM(t, 1)
	for _, prompt := range []string{"12x", "123456789"} {
		_, err := actortest.Call(ctx, lm, "generate", must(codecOfPrompts.Encode(asking(prompt))), nil)
		if wire.AsFailure(err, wire.User).GetCode() != wire.Invalid || !strings.Contains(err.Error(), prompt) {
			t.Errorf("%q: got %v", prompt, err)
		}
	}
	for _, config := range []map[string]any{{"hidden": -1}, {"learning_rate": -1}} {
		if _, err := actortest.Build[LM](ctx, config); err == nil {
			t.Errorf("the config %v was accepted", config)
		}
	}
	input := experience(t, 2)
	for _, args := range []map[string]any{{"temperature": -1}, {"epochs": -1}, {"kl_estimator": "k9"}} {
		if _, err := actortest.Call(ctx, lm, "train", input, args); err == nil {
			t.Errorf("the args %v were accepted", args)
		}
	}
	short := must(codecOfExperience.Decode(input, nil))
	short.RefLogProbs[1] = nil
	if _, err := actortest.Call(ctx, lm, "train", must(codecOfExperience.Encode(short)), nil); wire.AsFailure(err, wire.User).GetCode() != wire.Invalid {
		t.Errorf("for a short ref_log_probs, got %v", err)
	}
}

func TestWeightsMoveWhole(t *testing.T) {
	trainer, policy := newLM(t, 1), newLM(t, 2)
	exported := make([][]actor.Weight, 2)
	ok(t, actortest.Group(t.Context(), make([]actortest.Options, 2), func(ctx context.Context, rank int) (err error) {
		exported[rank], err = export(ctx, trainer)
		return err
	}))
	if len(exported[1]) != 0 {
		t.Error("rank 1 exported weights")
	}
	narrow := must(actortest.Build[LM](seeded(t, 1), map[string]any{"hidden": 4}))
	for want, weights := range map[string][]actor.Weight{
		"are missing":   exported[0][1:],
		"came twice":    slices.Concat(exported[0], exported[0]),
		"has the shape": must(export(seeded(t, 1), narrow)),
	} {
		if err := importFrom(t, policy, weights); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, err := policy.Generate(seeded(t, 0), asking(), SamplingArgs{}); err == nil {
			t.Error("it serves after half an import")
		}
	}
	ok(t, importFrom(t, policy, exported[0]))
	if diff := cmp.Diff(generate(t, trainer, prompts(4)), generate(t, policy, prompts(4))); diff != "" {
		t.Error(diff)
	}
}

func TestOffloadedPartsCannotBeUsed(t *testing.T) {
	ctx, input := seeded(t, 1), experience(t, 2)
	weights, optimizer := []actor.Part{actor.Weights}, []actor.Part{actor.Optimizer}
	lm := newLM(t, 1)
	expect := func(when, want string) {
		t.Helper()
		var works []string
		for _, method := range []string{"generate", "log_probs", "train"} {
			if _, err := actortest.Call(ctx, lm, method, input, nil); err == nil {
				works = append(works, method)
			}
		}
		if got := strings.Join(works, " "); got != want {
			t.Errorf("%s, %q work; want %q", when, got, want)
		}
	}
	ok(t, lm.Offload(ctx, optimizer))
	expect("without the optimiser", "generate log_probs")
	ok(t, lm.Offload(ctx, weights))
	expect("without weights", "")
	ok(t, lm.Onload(ctx, slices.Concat(weights, optimizer)))
	expect("with its own weights back", "generate log_probs train")

	published := must(export(ctx, newLM(t, 2)))
	ok(t, importFrom(t, lm, published))
	ok(t, lm.Offload(ctx, weights))
	ok(t, lm.Onload(ctx, weights))
	expect("with imported weights discarded", "")
	ok(t, importFrom(t, lm, published))
	expect("after another import", "generate log_probs train")
}

func TestTrainingContinuesExactlyFromACheckpoint(t *testing.T) {
	ctx, input, checkpoint := seeded(t, 1), experience(t, 8), actor.Checkpoint{Dir: t.TempDir()}
	first, second := newLM(t, 1), newLM(t, 2)
	must(actortest.Call(ctx, first, "train", input, nil))
	ok(t, actortest.Group(ctx, make([]actortest.Options, 2), func(ctx context.Context, _ int) error { return first.Save(ctx, checkpoint) }))
	ok(t, second.Load(ctx, checkpoint))
	must(actortest.Call(ctx, first, "train", input, nil))
	must(actortest.Call(ctx, second, "train", input, nil))
	if !slices.Equal(first.model.Params(), second.model.Params()) {
		t.Error("the weights differ after the next update")
	}

	for _, config := range []map[string]any{{"hidden": 4}, {"alphabet": "abcdefghij"}} {
		if err := must(actortest.Build[LM](ctx, config)).Load(ctx, checkpoint); err == nil || !strings.Contains(err.Error(), "the config that saved it") {
			t.Errorf("with %v, got %v", config, err)
		}
	}
	path := filepath.Join(checkpoint.Dir, languageKind.file())
	saved := string(must(os.ReadFile(path)))
	for want, content := range map[string]string{
		"bad frame":          saved[:len(saved)/2],
		"this release reads": strings.Replace(saved, languageKind.format(), "callboard-tiny-lm-2", 1),
	} {
		ok(t, os.WriteFile(path, []byte(content), 0o600))
		if err := second.Load(ctx, checkpoint); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAModelStartsFromSavedWeights(t *testing.T) {
	ctx, run, saved := seeded(t, 1), t.TempDir(), newLM(t, 2)
	dir := filepath.Join(run, "final", "trainer")
	start := func(config map[string]any) error {
		_, err := actortest.Build[LM](ctx, config)
		return err
	}
	early := start(map[string]any{"weights": dir})
	ok(t, os.MkdirAll(dir, 0o755))
	ok(t, saved.Save(ctx, actor.Checkpoint{Dir: dir}))
	if !slices.Equal(must(actortest.Build[LM](ctx, map[string]any{"weights": dir})).model.Params(), saved.model.Params()) {
		t.Error("the weights are not those saved")
	}
	_, otherKind := actortest.Build[RewardModel](ctx, map[string]any{"weights": dir})
	for _, c := range []struct {
		err  error
		want string
	}{
		{early, "first run the pipeline that trains this tiny-lm, with --out " + run},
		{start(map[string]any{"weights": run}), "did you mean " + dir},
		{start(map[string]any{"weights": dir + "s"}), "did you mean " + dir},
		{start(map[string]any{"weights": dir, "hidden": 4}), "the alphabet and sizes of the one that was saved"},
		{otherKind, "a tiny-reward starts only from another tiny-reward"},
	} {
		if wire.AsFailure(c.err, wire.User).GetCode() != wire.Invalid || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("got %v, want %q", c.err, c.want)
		}
	}
}

func TestTurnsExtendOneResponse(t *testing.T) {
	lm, in := newLM(t, 1), Dialogue{Prompts: asking("4", "56")}
	var out Turns
	for turn := range 4 {
		output := must(actortest.Call(seeded(t, uint64(turn)), lm, "turn", must(codecOfDialogue.Encode(in)), map[string]any{"max_new_tokens": 1}))
		out = must(codecOfTurns.Decode(output, nil))
		in = Dialogue{in.Prompts, asking("9", "123").Prompt, out.ResponseTokens, out.LogProbs, out.LossMask}
	}
	// The second row had no room for its third turn.
	want := [][]bool{{true, false, true, false, true, false, true}, {true, false, false, false, true}}
	if diff := cmp.Diff(want, out.LossMask); diff != "" || out.Action[1] != "" || !slices.Equal(out.ResponseTokens[1][1:4], []int32{1, 2, 3}) {
		t.Fatalf("got %+v\n%s", out, diff)
	}
	for row, scored := range must(lm.LogProbs(seeded(t, 0), Responses{Prompt: in.Prompt, ResponseTokens: out.ResponseTokens}, Sampling{})).LogProbs {
		for i, kept := range want[row] {
			if kept && out.LogProbs[row][i] != scored[i] {
				t.Errorf("token %d of row %d was sampled at %v, and scores %v", i, row, out.LogProbs[row][i], scored[i])
			}
		}
	}
}
