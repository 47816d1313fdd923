package pipefile

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// requireSame compares with a pipeline that is written out, and requires that config.yaml loads as the same again.
func requireSame(t *testing.T, got Source, want string) {
	t.Helper()
	var texts []string
	for _, src := range []Source{got, sourceOf(want), {}} {
		if src.Text == nil {
			src = sourceOf(texts[0])
		}
		f, err := Parse(src)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(f.YAML()))
	}
	if diff := cmp.Diff([]string{texts[1], texts[1]}, []string{texts[0], texts[2]}); diff != "" {
		t.Error(diff)
	}
}

func TestVarsKeepTheirTypesAndLeaveOtherTextAlone(t *testing.T) {
	requireSame(t, sourceOf(`version: 1
vars:
  size: 7B
  model: Qwen/${size}
  n: 4
  dir: here
  lm: {model: "${vars.model}", rate: 1e-5}
steps: "${n}"
data: {path: "${dir}/a.jsonl"}
models:
  a: {actor: "builtin:x", config: "${lm}", replicas: "${n}"}
  b: {actor: "builtin:x", config: "${lm}"}
flow: [{call: a.f, args: {digits: "1${n}", prompt: "$${size} is ${size}, ${HOME} and $5"}}, {call: b.f}]
setup: [{run: "for i in 1; do echo ${i} ${size}; done"}]
`, "vars.size=1B", "vars.dir=./there", "models.b.config.rate=2", "seed=${n}"), `version: 1
steps: 4
seed: 4
data: {path: /cwd/there/a.jsonl}
models:
  a: {actor: "builtin:x", config: {model: Qwen/1B, rate: 1e-5}, replicas: 4}
  b: {actor: "builtin:x", config: {model: Qwen/1B, rate: 2}}
flow: [{call: a.f, args: {digits: "14", prompt: "${size} is 1B, ${HOME} and $5"}}, {call: b.f}]
setup: [{run: "for i in 1; do echo ${i} 1B; done"}]
`)
	f, err := Parse(sourceOf(smallestText + `    args: {a: "${x} $${y}"}`))
	if err != nil || f.Flow[0].Args["a"] != "${x} $${y}" {
		t.Errorf("without vars, got %v and %v", f, err)
	}
}

func TestVarsCannotMultiplyPastTheLimits(t *testing.T) {
	for _, double := range []string{`"${v%[2]d}${v%[2]d}"`, `["${v%[2]d}", "${v%[2]d}", "${v%[2]d}"]`} {
		text := smallestText + "    args: {a: \"${v60}\"}\nvars:\n  v0: text\n"
		for i := range 60 {
			text += fmt.Sprintf("  v%[1]d: "+double+"\n", i+1, i)
		}
		if _, err := Parse(sourceOf(text)); err == nil || !strings.Contains(err.Error(), "limit of") {
			t.Errorf("got %.300v", err)
		}
	}
}

const stagedText = `version: 1
data: {path: d.jsonl}
models: {m: {actor: "builtin:x"}, n: {actor: "builtin:x"}}
`

func TestAStageIsSetByItsName(t *testing.T) {
	requireSame(t, sourceOf(stagedText+`
flow: [{call: m.f}, {call: m.f}, {call: n.gone}, {call: n.g, name: m}, {repeat: [{call: n.turn}], max_turns: 2}]
evaluation: {data: {path: e.jsonl}, flow: [{call: m.f}]}`,
		"flow.m.f.args.a=1", "flow.m.f#2.args.a=2", "flow.m.route=stride", "flow.n.turn.args={a: 3}", "evaluation.flow.m.f.args.a=4", "flow.n.gone=null",
	), stagedText+`
flow: [{call: m.f, args: {a: 1}}, {call: m.f, args: {a: 2}}, {call: n.g, name: m, route: stride}, {repeat: [{call: n.turn, args: {a: 3}}], max_turns: 2}]
evaluation: {data: {path: e.jsonl}, flow: [{call: m.f, args: {a: 4}}]}`)
}

func extending(text string, sets ...string) Source {
	src := sourceOf(text, sets...)
	src.Extended = map[string][]byte{
		"/project/middle.yaml": []byte("extends: /cwd/lib/base.yaml\nvars: {rate: 2}\nsteps: 5\nmodels: {b: {actor: 'python:b.py:B'}}"),
		"/cwd/lib/base.yaml": []byte(`version: 1
name: base
vars: {rate: 1, lm: {weights: ../w, template: t.jinja, rate: "${rate}", tags: [x, y], gone: 1}}
data: {path: d.jsonl, prompts_per_step: 8}
models:
  a: {actor: "python:a.py:A", config: "${lm}", replicas: 3}
  c: {actor: "builtin:x"}
flow:
  - {call: a.f, args: {loss: "python:loss.py:f", x: 1}}
  - {call: c.f}
  - {call: b.f}
`),
	}
	return src
}

func TestAFileIsLaidOverTheOnesThatItExtends(t *testing.T) {
	requireSame(t, extending(`extends: ../middle.yaml
data: {samples_per_prompt: 2}
models: {a: {config: {tags: [z], gone: null, own: ./mine}, replicas: null}, c: null}
flow: {a.f: {call: a.g, args: {x: 2}}, c.f: null}
`, "steps=6"), `version: 1
steps: 6
data: {path: /cwd/lib/d.jsonl, prompts_per_step: 8, samples_per_prompt: 2}
models:
  a: {actor: "python:/cwd/lib/a.py:A", config: {weights: /cwd/w, template: t.jinja, rate: 2, tags: [z], own: ./mine}}
  b: {actor: "python:/project/b.py:B"}
flow: [{call: a.g, args: {loss: "python:/cwd/lib/loss.py:f", x: 2}}, {call: b.f}]
`)
	for text, want := range map[string]string{
		"models: {c: null}":           `lib/base.yaml:10:6: `,
		"steps: -1":                   "p.yaml:2:1: steps must",
		"flow: {a.g: {args: {x: 1}}}": `p.yaml:2:8: flow has no stage "a.g"; `,
	} {
		if _, err := Parse(extending("extends: ../middle.yaml\n" + text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestReadBringsWhatAFileExtends(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"my dir/base.yaml": smallestText, "a.yaml": "extends: my dir/base.yaml", "b.yaml": "\nextends: none.yaml"} {
		if os.MkdirAll(filepath.Dir(name), 0o777) != nil || os.WriteFile(name, []byte(text), 0o666) != nil {
			t.Fatal("cannot write", name)
		}
	}
	if f, err := Load("a.yaml"); err != nil || !strings.Contains(string(f.YAML()), "/my dir/d.jsonl") {
		t.Errorf("got %v and %v", f, err)
	}
	if _, err := Load("b.yaml"); err == nil || !strings.HasPrefix(err.Error(), "b.yaml:2:1: cannot read ") || !strings.Contains(err.Error(), "no such file") {
		t.Errorf("got %v", err)
	}
}

func TestVariants(t *testing.T) {
	variants, err := Variants([]string{"models.a.config.rate=[1e-5, 0.5]", "models.b.config.rate=1", `flow.a.f.args.x=[[1, 2], "../a b/c@d", ./e]`}, nil)
	if err != nil || len(variants) != 6 {
		t.Fatal(variants, err)
	}
	var labels []string
	for _, variant := range variants[:4] {
		labels = append(labels, variant.Label[:min(len(variant.Label), 41)])
	}
	same := "a.config.rate=1e-05,b.config.rate=1,x="
	if want := []string{same + "1_2", same + "c_d", same + "e-" + labels[2][40:], "a.config.rate=0.5,b.config.rate=1,x=1_2-" + labels[3][40:]}; !slices.Equal(labels, want) {
		t.Errorf("the labels are %q", labels)
	}
	if got, want := variants[1].Sets(), []string{"models.a.config.rate=1e-5", "models.b.config.rate=1", `flow.a.f.args.x="../a b/c@d"`}; !slices.Equal(got, want) {
		t.Errorf("the overrides are %q", got)
	}
	const many = "=0,1,2,3,4,5,6,7,8,9,10"
	for want, lists := range map[string][]string{
		"no list of values":       {"seed"},
		"the value 0.1 is given":  {"a=[0.1, 1e-1]"},
		"steps is given twice":    {"steps=1,2"},
		"a is given twice":        {"a=1", "a=2"},
		"--sweep a=[1: this is n": {"a=[1"},
		"limit of 1000 runs":      {"a" + many, "b" + many, "c" + many},
	} {
		if _, err := Variants(lists, []string{"steps=3"}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", lists, err, want)
		}
	}
}

func TestWhatWouldHaveNoEffectIsRefused(t *testing.T) {
	const base = `{version: 1, vars: {rate: 1, all: {rate: "${rate}"}}, data: {path: d.jsonl}, flow: [{call: m.f}],
 models: {m: {actor: "builtin:x", config: "${all}"}, sum: {rewards: {a: {actor: "builtin:x"}, brevity: {actor: "builtin:x"}}}}}`
	for _, c := range []struct{ text, set, want string }{
		{"", "vars.rate=2", ""},
		{"models: {m: {config: {other: 3}}}", "vars.rate=2", ""},
		{"models: {m: {config: {rate: 3}}}", "seed=1", ""},
		{"models: {m: {config: {rate: 3}}}", "vars.rate=2", "the var rate has no effect"},
		{"models: {sum: {rewards: {brevty: null}}}", "seed=1", `did you mean "brevity"?`},
		{"", "models.sum.rewards.brevty=null", `did you mean "brevity"?`},
		{"", "models.sun=null", `no "sun" to remove`},
	} {
		_, err := Parse(Source{Path: "/p.yaml", Text: []byte("extends: base.yaml\n" + c.text), Sets: []string{c.set}, Extended: map[string][]byte{"/base.yaml": []byte(base)}})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q with %s gives %v, want %q", c.text, c.set, err, c.want)
		}
	}
}

func TestAVarMovesAPathOnlyIfItSaysFromWhere(t *testing.T) {
	const text = `{version: 1, vars: {dir: d}, data: {path: "${dir}/a.jsonl"}, models: {m: {actor: "python:${dir}/r.py:f"}}, flow: [{call: m.f}]}`
	for value, want := range map[string]string{"d": "/base/d", "./d": "/cwd/d"} {
		f, err := Parse(Source{Path: "/base/p.yaml", Text: []byte(text), Sets: []string{"vars.dir=" + value}, CurrentDir: "/cwd"})
		if err != nil || !strings.Contains(string(f.YAML()), want+"/a.jsonl") || f.Models[0].Actor.Path != want+"/r.py" {
			t.Errorf("%s gives %v and %+v", value, err, f)
		}
	}
}
