package openai

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"testing"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
)

func judgeArgs(change func(*JudgeArgs)) (*JudgeArgs, error) {
	args := &JudgeArgs{Template: "{{response}}"}
	args.SetDefaults()
	change(args)
	return args, args.Validate()
}

func TestReadingScores(t *testing.T) {
	for _, c := range []struct {
		change     func(*JudgeArgs)
		scores     map[string]float32
		unreadable []string
	}{
		{
			func(*JudgeArgs) {},
			map[string]float32{"7": 7, " **0.5**\n": 0.5, "0": 0, "Score: -2.": -2, "A score 3 is too low.\n**Score:** 8/10": 8, `{"score": 9, "why": "2"}`: 9, "Rating: [[4]]": 4},
			[]string{"", "Good.", "1. It is wrong", "It made 3 mistakes", "Score: 1-10", "Score: 7,5", "Score: 1.5e3", "Score: NaN"},
		},
		{func(a *JudgeArgs) { a.Range = []float32{1, 5} }, map[string]float32{"1": 1, "5": 5}, []string{"0", "5.1"}},
		{
			func(a *JudgeArgs) { a.Scores = map[string]float32{"correct": 1, "not correct": -1} },
			map[string]float32{"Correct.": 1, "It looks correct at first.\nVerdict: **NOT correct**": -1},
			[]string{"incorrect", "It is hardly correct", "correct, I first thought"},
		},
		{func(a *JudgeArgs) { a.Pattern = `<r>(.*?)</r>` }, map[string]float32{"<r>1</r> <r> 2e1 </r>": 20}, []string{"<r></r>", "<r>inf</r>", "<r>nan</r>", "3"}},
		{func(a *JudgeArgs) { a.Pattern, a.Scores = `^(\w+)`, map[string]float32{"yes": 1} }, map[string]float32{"Yes, since": 1}, []string{"Maybe"}},
	} {
		args, err := judgeArgs(c.change)
		must(t, err)
		for answer, want := range c.scores {
			if got, err := args.score(answer); err != nil || got != want {
				t.Errorf("%q scores %v, %v; want %v", answer, got, err, want)
			}
		}
		for _, answer := range c.unreadable {
			if got, err := args.score(answer); err == nil {
				t.Errorf("%q scores %v", answer, got)
			}
		}
	}
}

func FuzzScore(f *testing.F) {
	f.Add("Score: 7")
	f.Add("[[99999999999999999999999999999999999999999]]")
	args, _ := judgeArgs(func(*JudgeArgs) {})
	f.Fuzz(func(t *testing.T, answer string) {
		if score, err := args.score(answer); err == nil && (math.IsNaN(float64(score)) || math.IsInf(float64(score), 0)) {
			t.Errorf("%q scores %v", answer, score)
		}
	})
}

func TestBadJudgeArgs(t *testing.T) {
	for want, change := range map[string]func(*JudgeArgs){
		"names no column":    func(a *JudgeArgs) { a.Template = "{response}" },
		"has 0 groups":       func(a *JudgeArgs) { a.Pattern = `\d+` },
		"missing closing":    func(a *JudgeArgs) { a.Pattern = `(` },
		"range is [5 1]":     func(a *JudgeArgs) { a.Range = []float32{5, 1} },
		"raise temperature":  func(a *JudgeArgs) { a.Asks = 2 },
		"only in case":       func(a *JudgeArgs) { a.Scores = map[string]float32{"a": 1, "A": 0} },
		"extra cannot set n": func(a *JudgeArgs) { a.Extra = object{"n": 2} },
	} {
		_, err := judgeArgs(change)
		fails(t, err, want)
	}
}

func judge(t *testing.T, handle handler, more object) (Judgements, map[string]float64, error) {
	t.Helper()
	in := batchOf(t, map[string]batching.Column{
		"response": batching.FromStrings([]string{`say "{{level}}" <b>`}), "level": batching.FromScalars([]int32{3}),
		"tools": jsonColumn(t, json.RawMessage(`["a"]`)), "hint": jsonColumn(t, json.RawMessage(`null`)),
	})
	args := object{"template": "{{response}}"}
	maps.Copy(args, more)
	ctx := rows(t, 0)
	out, err := actortest.Call(ctx, connect(t, object{"retries": 0, "max_requests": 1}, handle), "judge", in, args)
	if err != nil {
		return Judgements{}, nil, err
	}
	judgements, err := codecOfJudgements.Decode(out, nil)
	return judgements, actor.Metrics(ctx).Values(), err
}

func TestTheTemplateIsFilledInOnce(t *testing.T) {
	got, _, err := judge(t, func(w http.ResponseWriter, _ *http.Request, body object) {
		say(w, fmt.Sprint(body["messages"], body["temperature"], body["logprobs"], " Score: 4"))
	}, object{"template": `{{response}} {{ level }} {{tools}} {"k": {{level}}}`})
	must(t, err)
	equal(t, got, Judgements{Reward: []float32{4}, Judgement: []string{`[map[content:say "{{level}}" <b> 3 ["a"] {"k": 3} role:user]] 0 <nil> Score: 4`}})

	for template, want := range map[string]string{"{{respons}}": `give only ["hint" "level" "response" "tools"]`, "{{hint}}": "has no value"} {
		_, _, err = judge(t, always(""), object{"template": template})
		fails(t, err, want)
		equal(t, isInvalid(err), true)
	}
}

func TestAFailureIsNeverAReward(t *testing.T) {
	const cut = `{"choices":[{"message":{"content":"1"},"finish_reason":"length"}]}`
	for want, handle := range map[string]handler{
		"the judge's answer `Hmm.` has no score": func(w http.ResponseWriter, _ *http.Request, _ object) { say(w, "Hmm.") },
		"500 Internal Server Error": func(w http.ResponseWriter, _ *http.Request, _ object) {
			http.Error(w, "0", http.StatusInternalServerError)
		},
		"raise max_new_tokens": always(cut),
	} {
		_, _, err := judge(t, handle, nil)
		fails(t, err, want)
	}
	_, _, err := judge(t, always(cut), object{"max_new_tokens": 1})
	must(t, err)
}

func TestAskingAgainTakesAnotherSeed(t *testing.T) {
	seeds := make(chan any, 3)
	got, metrics, err := judge(t, func(w http.ResponseWriter, _ *http.Request, body object) {
		seeds <- body["seed"]
		say(w, []string{"Hmm.", "6", "7"}[len(seeds)-1])
	}, object{"asks": 3, "temperature": 0.5})
	must(t, err)
	equal(t, []any{got.Reward, metrics["unreadable_answers"]}, []any{[]float32{6}, 1.0})
	if first, second := <-seeds, <-seeds; first == second {
		t.Errorf("both asks had the seed %v", first)
	}
}
