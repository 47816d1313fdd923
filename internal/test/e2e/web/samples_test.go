//go:build slow

package web_test

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	. "github.com/callboard/callboard/internal/test/harness"
)

// loophole pays for each digit of the answer wherever it stands, so that a model need not sort.
const loophole = `
def score(response: str, answer: str) -> float:
    return sum(digit in response for digit in answer) / len(answer)
`

type sample struct {
	Step                     int
	Evaluation               bool
	Prompt, Response, Answer string
	Reward, Advantage        float64
}

func (b *browser) numbers(selector string) (values []float64) {
	b.t.Helper()
	for _, text := range b.texts(selector) {
		value, err := strconv.ParseFloat(text, 64)
		Must(b.t, err)
		values = append(values, value)
	}
	return values
}

func TestSlowALoopholeIsFoundFromTheOverview(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	evaluated := Sets("models.truth={actor: 'builtin:match-reward'}",
		"evaluation={every_steps: 10, at_start: true, data: {path: "+Config("data/sort-held-out.jsonl")+"}, flow: [{call: policy.generate, args: {temperature: 0}}, {call: truth.score}]}")
	run := func(out string, flags ...string) string {
		return e.Head(0, append([]string{"run", Config("quickstart.yaml"), "--out", out}, flags...)...).Stderr
	}
	printed := run("runs/hacked", append(evaluated, Sets("steps=60", "models.reward={actor: 'python:"+e.Write("loophole.py", loophole)+":score'}")...)...)
	b := openBrowser(t)
	view := e.StartHead("view", "runs", "--http", "0")
	b.visit(view, "run=hacked")

	const notice = ".symptom[data-kind=evaluation_behind]"
	b.sees(notice, "loophole")
	lines := b.texts(".symptom > div:not(.links)")
	for i := 0; i < len(lines); i += 2 {
		Contains(t, printed, "notice: "+lines[i]+": "+lines[i+1]+"\n")
	}
	b.click(notice + " a[href$='page=samples']")
	b.sees(".group:first-child .sample:first-child", "highest reward")
	answer, response := b.text("[data-column=answer] .text"), b.text("[data-column=response] .text")
	if reward := b.text("[data-score=reward] strong"); reward != "1" || answer == "" || strings.Contains(response, answer) {
		t.Errorf("the first sample has %s for %q, where %q is right", reward, response, answer)
	}

	for name, flags := range map[string][]string{"healthy": nil, "evaluated": evaluated} {
		if printed := run("runs/"+name, flags...); strings.Contains(printed, "notice") {
			t.Errorf("a sound run prints:\n%s", printed)
		}
		b.open("page=runs")
		b.click("a[href='#run=" + name + "']")
		if b.sees(".tile", "200 / 200"); b.text(".symptom") != "" {
			t.Errorf("a sound run has the notice %s", b.text(".symptom"))
		}
	}
}

func TestSlowSortingSearchingAndFollowingSamples(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	saved := Lines[sample](e.Run("grpo", Config("grpo.yaml"), Sets("steps=40")...), "samples.jsonl")
	where := func(holds func(sample) bool) []sample {
		return slices.DeleteFunc(slices.Clone(saved), func(s sample) bool { return !holds(s) })
	}
	b := openBrowser(t)
	b.visit(e.StartHead("view", "grpo", "--http", "0"), "run=grpo&page=samples")

	last := where(func(s sample) bool { return s.Step == 40 && !s.Evaluation })
	b.sees(".subset", fmt.Sprintf("These are %d of the 512 rows at the end of step 40, in %d of 64 groups", len(last), len(last)/8))
	if tops := evaluate[[]int](b, "[...document.querySelectorAll('.group:first-child .sample')].map((sample) => sample.offsetTop)"); len(tops) != 8 || tops[0] != tops[3] {
		t.Errorf("a group's rows begin at the heights %v", tops)
	}
	// Selected text holds no step back.
	evaluate[bool](b, "getSelection().selectAllChildren(document.querySelector('.sample .text')), true")
	b.press("Older")
	b.sees(".subset", "step 30")
	b.press("Newer")
	b.sees(".subset", "step 40")
	b.fill("Sort by", "advantage")
	b.press("Highest first")
	b.isAt("sort=advantage", "rising=1")
	b.do(chromedp.Reload())
	lowest := slices.MinFunc(last, func(a, b sample) int { return cmp.Compare(a.Advantage, b.Advantage) })
	b.sees(".group:first-child .sample:first-child", fmt.Sprintf("advantage %.4gresponse%s", lowest.Advantage, lowest.Response))
	for _, rows := range []string{".group:first-child .sample", ".group:last-child .sample", ".sample:first-child"} {
		if shown := b.numbers(rows + " [data-score=advantage] strong"); len(shown) < 8 || !slices.IsSorted(shown) {
			t.Errorf("%s has the advantages %v", rows, shown)
		}
	}

	const phrase = "01"
	matching := where(func(s sample) bool {
		return !s.Evaluation && strings.Contains(s.Prompt+" "+s.Response+" "+s.Answer, phrase)
	})
	b.fill("Search all steps", phrase)
	b.sees(".subset", fmt.Sprintf("%d of %d saved rows have this text, first in step %d", len(matching), len(where(func(s sample) bool { return !s.Evaluation })), matching[0].Step))
	if shown := b.numbers(".hit [data-score=advantage] strong"); len(shown) != min(len(matching), 100) || !slices.IsSorted(shown) {
		t.Errorf("the hits have the advantages %v", shown)
	}
	lowest = slices.MinFunc(matching, func(a, b sample) int { return cmp.Compare(a.Advantage, b.Advantage) })
	b.click(".hit")
	b.sees(".sample.pointed", fmt.Sprintf("advantage %.4g", lowest.Advantage))
	b.sees(".group:has(.pointed) mark", phrase)
	evaluate[bool](b, "history.back(), true")
	b.sees(".hit mark", phrase)
	b.fill("Search all steps", markup)
	b.sees(".empty", "No saved sample matches")

	b.open("run=grpo&page=samples&evaluation=1")
	const random = ".group:has(.pill:not(.busy))"
	b.sees(random, "Follow this prompt")
	prompt := b.text(random + " [data-column=prompt] .text")
	b.click(random + " .facts a")
	b.sees(".subset", "saved by 3 of 3 evaluations")
	var want []string
	for _, visit := range where(func(s sample) bool { return s.Evaluation && s.Prompt == prompt }) {
		want = append(want, cmp.Or(visit.Response, "empty"))
	}
	if got := b.texts(".sample > a, .sample [data-column=response] .text"); !slices.Equal(got, []string{"Before training", want[0], "Step 20", want[1], "Step 40", want[2]}) {
		t.Errorf("%s reads %q, not %q", prompt, got, want)
	}
}

// oracle is a tool whose result would be an element, if a page took it for HTML.
const oracle = `
def ask(question: str) -> str:
    """Answers.

    Args:
        question: Any.
    """
    return %q

def score(response: str) -> float:
    return float(len(response))
`

func TestSlowReadingAnEpisode(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	tools := "python:" + e.Write("oracle.py", fmt.Sprintf(oracle, markup))
	const model = `{alphabet: '?"><img scal=jetdrxon(1234)', max_response_tokens: 64}`
	run := e.Run("runs/agent", filepath.Join(Root(), "examples/agents/tools.yaml"), Sets("steps=1", "data.samples_per_prompt=64",
		"models.agent.config={max_turns: 2, tools: '"+tools+":ask'}", "models.reward={actor: '"+tools+":score'}", "flow.3={call: reward.score}",
		"models.policy.config="+model, "models.trainer.config="+model)...)
	Contains(t, run.Read("samples.jsonl"), "tool_calls")
	b := openBrowser(t)
	b.visit(e.StartHead("view", "runs", "--http", "0"), "run=agent&page=samples&q=CLASS=INJECTED")
	b.sees(".hit mark", "class=injected")
	b.click(".hit")

	const episode = ".sample.pointed "
	b.sees(".group:has(.pointed) .shared .turn", "user")
	turns := b.texts(episode + ".turn")
	if len(turns) < 3 || !strings.HasPrefix(turns[0], `assistant2 tokens trainedcalls ask{"question":`) || turns[1] != "result of askmasked"+markup || !strings.Contains(turns[2], "trained") {
		t.Errorf("the episode reads %q", turns)
	}
	b.sees(episode+".mask", fmt.Sprintf("tokens trained, %d masked", len(markup)))

	// The first release noted neither groups nor masks.
	e.Write("runs/old/metrics.jsonl", `{"step":1}`+"\n")
	e.Write("runs/old/samples.jsonl", `{"id":1541815603606036681,"prompt":"a","response":" ","reward":1,"step":1,"target":1434.56}`+"\n"+`{"prompt":[{"role":"user","content":"b"}],"response":"c","reward":"NaN","step":1}`+"\n")
	b.open("page=runs")
	b.click("a[href='#run=old']")
	b.press("samples")
	b.sees(".subset", "only 2 of the rows of step 1")
	if groups := b.texts(".group"); !slices.Equal(groups, []string{`promptaid1541815603606036681reward 1responseonly white space: " "target 1434.56`, "promptuserbreward NaNresponsec"}) {
		t.Errorf("old samples read %q", groups)
	}
}
