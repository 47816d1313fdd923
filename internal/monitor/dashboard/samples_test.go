package dashboard

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"

	"github.com/callboard/callboard/internal/run/runfolder"
	"github.com/callboard/callboard/internal/run/samples"
)

func sampleLine(header samples.Header, group string, columns map[string]any) string {
	encoded := map[string]json.RawMessage{}
	for name, value := range columns {
		encoded[name], _ = json.Marshal(value)
	}
	return string(header.Append(nil, samples.Note{Group: group}, encoded))
}

func TestSamplesByStep(t *testing.T) {
	s := newSite(t)
	page := func(query string) string {
		p := get[samplePage](s, "samples", query)
		return fmt.Sprintf("%d: %s", p.Step, p.Rows)
	}
	equal(t, page(""), "0: []")
	// As the first release wrote them.
	rows := []string{`{"a":1,"step":1}`, `{"a":2,"step":10}`, `{"evaluation":true,"step":10}`, `{"Step":"a column","Evaluation":true,"step":10}`}
	s.append(runfolder.SamplesName, strings.Join(rows, "\n")+"\n")
	equal(t, page(""), "10: ["+rows[1]+" "+rows[3]+"]")
	equal(t, page("step=5"), "1: ["+rows[0]+"]")
	equal(t, page("step=6&evaluation=1"), "10: ["+rows[2]+"]")
	s.replace(runfolder.SamplesName, rows[0]+"\n")
	equal(t, page("step=10"), "1: ["+rows[0]+"]")
}

func TestASearchAgreesWithReadingEveryRow(t *testing.T) {
	texts := rapid.StringOfN(rapid.RuneFrom([]rune("aAb \n\"\\/<é É😀u{:")), 0, 6, -1)
	// Python writes all that is not ASCII as escapes.
	asPython := func(line string) (escaped string) {
		for _, unit := range utf16.Encode([]rune(line)) {
			if unit < 0x80 {
				escaped += string(rune(unit))
			} else {
				escaped += fmt.Sprintf(`\u%04x`, unit)
			}
		}
		return escaped
	}
	s := newSite(t)
	rapid.Check(t, func(r *rapid.T) {
		wanted, file, want := texts.Draw(r, "phrase"), "", []string{}
		wanted = string([]rune(wanted)[:min(len([]rune(wanted)), 3)])
		for step := range int64(8) {
			response, result := texts.Draw(r, "response"), texts.Draw(r, "result")
			line := sampleLine(samples.Header{Step: step}, "ab", map[string]any{"response": response, "messages": []any{map[string]any{"role": "ab", "content": result}}})
			if step%2 == 0 {
				line = asPython(line)
			}
			has := func(text string) bool { return strings.Contains(strings.ToLower(text), strings.ToLower(wanted)) }
			if file += line; has(response) || has(result) {
				want = append(want, fmt.Sprint(step))
			}
		}
		s.replace(runfolder.SamplesName, file)
		s.forget()
		got := []string{}
		for _, h := range get[findings](s, "samples/search", "rising=1&q="+url.QueryEscape(wanted)).Hits {
			got = append(got, fmt.Sprint(h.Step))
		}
		if !slices.Equal(got, want) {
			r.Fatalf("%q is found in %v, not %v, of\n%s", wanted, got, want, file)
		}
	})
}

func TestASearchSeesWhatAToolWasCalledWith(t *testing.T) {
	s := newSite(t)
	s.append(runfolder.SamplesName, `{"step":1,"messages":[{"role":"assistant","tool_calls":[{"id":"c1","type":"function","function":{"name":"add","arguments":{"id":42}}}]}]}`+"\n")
	for text, hits := range map[string]int{"add": 1, "42": 1, "id": 1, "function": 0, "c1": 0, "assistant": 0} {
		equal(t, fmt.Sprint(text, len(get[findings](s, "samples/search", "q="+text).Hits)), fmt.Sprint(text, hits))
	}
}

func TestASearchKeepsTheBestHitsAndGoesOnWhereItStopped(t *testing.T) {
	s := newSite(t)
	add := func(step int64, reward any) {
		s.append(runfolder.SamplesName, sampleLine(samples.Header{Step: step}, "", map[string]any{"prompt": "Find me", "response": "r", "reward": reward}))
	}
	add(1, nil)
	add(2, json.RawMessage("1e999"))
	for step := int64(3); step < 300; step++ {
		add(step, step*7%300)
	}
	f := get[findings](s, "samples/search", "q=find&sort=reward")
	equal(t, []any{len(f.Hits), len(f.Counts), f.Hits[0].Rank, f.Hits[maxHits-1].Rank}, []any{maxHits, 299, 299.0, 200.0})
	equal(t, f.Hits[0].Excerpts, []excerpt{{"prompt", "Find me"}, {"response", "r"}})
	equal(t, string(get[findings](s, "samples/search", "sort=reward&rising=1").Hits[0].Scores["reward"]), "1")

	add(300, 5)
	next := fmt.Sprintf("q=find&from=%d&to=%d&edition=%d", f.From, f.To, f.Edition)
	equal(t, get[findings](s, "samples/search", next).Counts, [][3]int64{{300, 1, 1}})
	s.replace(runfolder.SamplesName, `{"step":7,"prompt":"other"}`+"\n")
	equal(t, get[findings](s, "samples/search", next).Counts, [][3]int64{{7, 0, 1}})
	equal(t, s.ask("/api/samples/search?run=r&q="+strings.Repeat("x", maxPhraseBytes+1)).Code, 400)
}

func TestAPromptIsFollowedFromItsFirstEvaluationToItsLast(t *testing.T) {
	s := newSite(t)
	for step := range int64(100) {
		header := samples.Header{Step: step, Evaluation: true}
		s.append(runfolder.SamplesName, sampleLine(header, "mine", map[string]any{"reward": step})+sampleLine(header, "mine", map[string]any{"reward": step + 1})+
			sampleLine(header, "other", map[string]any{"response": "mine"}))
	}
	visits := get[struct{ Visits []visit }](s, "samples/follow", "evaluation=1&group=mine").Visits
	equal(t, []any{len(visits), *visits[50].Reward, len(visits[0].Rows), len(visits[99].Rows)}, []any{100, 50.5, 2, 2})
	equal(t, len(slices.DeleteFunc(visits, func(v visit) bool { return v.Rows == nil })), shownVisits)
}

// BenchmarkSearch goes through 10,000 steps of 88 saved rows. It reports the longest wait for an answer, and the peak of the heap.
func BenchmarkSearch(b *testing.B) {
	words := strings.Fields("the of and to a in is that so we have then first add total each answer step apples cost number times more than left 12 48 7 350 = + Therefore,")
	for _, size := range []int{8, 1000} {
		s, random := newSite(b), rand.New(rand.NewPCG(1, 2))
		responses := make([]string, 997)
		for i := range responses {
			for len(responses[i]) < size {
				responses[i] += words[random.IntN(len(words))] + " "
			}
		}
		for step := range int64(10_000) {
			var lines strings.Builder
			for row := range 88 {
				lines.WriteString(sampleLine(samples.Header{Step: step}, fmt.Sprintf("%016x", row/8), map[string]any{
					"prompt": "How many apples are left?", "response": responses[random.IntN(len(responses))], "reward": random.Float32(), "advantage": random.Float32(),
				}))
			}
			s.append(runfolder.SamplesName, lines.String())
		}
		for _, c := range [][2]string{{"unopened", "q=absent"}, {"rare", "q=absent"}, {"common", "q=apples&sort=reward"}} {
			b.Run(fmt.Sprintf("%s/%d", c[0], size), func(b *testing.B) {
				var longest, heap float64
				for b.Loop() {
					if c[0] == "unopened" {
						s.forget()
					}
					for f := (findings{Steps: 1}); f.To-f.From < f.Steps; {
						began := b.Elapsed()
						f = get[findings](s, "samples/search", fmt.Sprintf("%s&from=%d&to=%d&edition=%d", c[1], f.From, f.To, f.Edition))
						var memory runtime.MemStats
						runtime.ReadMemStats(&memory)
						longest, heap = max(longest, (b.Elapsed()-began).Seconds()), max(heap, float64(memory.HeapSys)/(1<<20))
					}
				}
				b.ReportMetric(longest, "s/answer")
				b.ReportMetric(heap, "MiB")
			})
		}
	}
}
