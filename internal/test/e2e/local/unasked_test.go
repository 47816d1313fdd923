package local_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

// sourced returns records to sort, whose further keys are given in turn.
func sourced(records int, keys ...string) string {
	var text strings.Builder
	for i := range records {
		fmt.Fprintf(&text, `{"prompt": "%d%d", "answer": "%[2]d%[1]d"%[3]s}`+"\n", 5+i%5, i/5%5, keys[i%len(keys)])
	}
	return text.String()
}

func TestTrainingIsReportedForEachSourceOnTheRowsBeforeTheFilter(t *testing.T) {
	e := NewFast(t)
	sets := []string{"steps=2", "evaluation=null", "data.shuffle=false", "data.samples_per_prompt=2", "flow.2.inputs={reward: match}", "flow.2.refill_rounds=1"}
	data := e.Write("d.jsonl", sourced(400, `, "data_source": "a/b"`, `, "data_source": "c"`))
	run := e.Run("both", Config("grpo.yaml"), Sets(append(sets, "data.path="+data)...)...)
	for _, line := range run.Metrics() {
		// Records take turns, so a source has half of the prompts, or one more.
		prompts := line["data/prompts"]
		for _, name := range []string{"reward/mean", "match/mean", "response_tokens/length"} {
			a, c := line["train/a/b/"+name], line["train/c/"+name]
			if a == c || math.Abs((a+c)/2-line[name]) > math.Abs(a-c)/prompts+1e-6 {
				t.Errorf("%s is %v, and %v and %v by source", name, line[name], a, c)
			}
		}
		if _, ok := line["train/c/advantage/mean"]; !ok || line["data/refills"] != 1 {
			t.Errorf("nothing is reported after the filter and its refill: %v", line)
		}
		if flat := line["filter/dropped_groups"] / prompts; flat == 0 || math.Abs(line["filter/flat_groups"]-flat) > 1e-9 || line["advantage/flat_groups"] != 0 {
			t.Errorf("%v of the groups are flat, and the metrics say %v and %v", flat, line["filter/flat_groups"], line["advantage/flat_groups"])
		}
		if longest := line["response_tokens/max_length"]; longest != 8 || line["response_tokens/length"] >= longest {
			t.Errorf("the longest response has %v tokens", longest)
		}
	}

	plain := e.Run("none", Config("grpo.yaml"), Sets(append(sets, "data.path="+e.Write("e.jsonl", sourced(400, "")))...)...)
	if plain.Weights() != run.Weights() {
		t.Error("reporting by source has changed the weights")
	}
	if strings.Contains(plain.Read(".callboard/plan.json"), "by_source") || !strings.Contains(run.Read(".callboard/plan.json"), "by_source") {
		t.Error("the stage that reports should be planned exactly where the data has sources")
	}
}

func TestNoSourcesFailARun(t *testing.T) {
	e := NewFast(t)
	many := make([]string, 300)
	for i := range many {
		many[i] = fmt.Sprintf(`, "data_source": "s%d"`, i)
	}
	long := strings.Repeat("é", 64)
	for name, c := range map[string]struct{ keys, want []string }{
		"odd": {
			[]string{``, `, "data_source": null`, `, "data_source": "a\nb"`, `, "data_source": {"x":1}`, `, "data_source": "` + long + long + `"`},
			[]string{"(none)", "a b", `{"x":1}`, long},
		},
		"numbers": {[]string{`, "data_source": 1`, `, "data_source": 2`}, []string{"1", "2"}},
		"many":    {many, nil},
	} {
		data := e.Write(name+".jsonl", sourced(300, c.keys...))
		line := e.Run(name, Config("quickstart.yaml"), Sets("steps=1", "data.path="+data)...).Metrics()[0]
		found := 0
		for name := range line {
			if strings.HasPrefix(name, "train/") && strings.HasSuffix(name, "/reward/mean") {
				found++
			}
		}
		for _, source := range c.want {
			if _, ok := line["train/"+source+"/reward/mean"]; !ok {
				t.Errorf("%s: nothing is reported for %q", name, source)
			}
		}
		if found != len(c.want) {
			t.Errorf("%s: %d sources are reported in %v", name, found, line)
		}
	}
}
