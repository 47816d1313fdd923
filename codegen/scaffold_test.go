package codegen_test

import (
	"go/format"
	"path/filepath"
	"strings"
	"testing"

	"github.com/callboard/callboard/codegen"
)

const marker = "// actorgen: new methods go above this line."

func TestANewActorRuns(t *testing.T) {
	module := userModule(t)
	dir := filepath.Join(module, "judge")
	const actorgen = "github.com/callboard/callboard/cmd/actorgen"
	for range 2 {
		goTool(t, module, "run", actorgen, "new", "judge", "Judge")
	}
	goTool(t, module, "run", actorgen, "new", "-method", "LogProbs", "judge/main.go")
	goTool(t, module, "generate", "./...")
	write(t, filepath.Join(dir, "main_test.go"), `package main

import (
	"testing"

	"github.com/callboard/callboard/actor/actortest"
)

func TestMethods(t *testing.T) {
	input, _ := codecOfScoreIn.Encode(ScoreIn{Response: []string{"abc"}})
	for _, method := range []string{"score", "log_probs"} {
		output, err := actortest.Call(actortest.Context(t.Context(), actortest.Options{}), new(Judge), method, input, nil)
		if err != nil {
			t.Fatal(err)
		}
		if out, err := codecOfScoreOut.Decode(output, nil); err != nil || out.Length[0] != 3 {
			t.Error(out, err)
		}
	}
}
`)
	goTool(t, dir, "test")

	source := read(t, filepath.Join(dir, "main.go"))
	if formatted, err := format.Source([]byte(source)); err != nil || string(formatted) != source {
		t.Errorf("main.go is not formatted (%v):\n%s", err, source)
	}
	for _, name := range []string{"Judge", "judge", "Two Words", "ScoreIn"} {
		if _, err := codegen.NewActor(dir, name, codegen.Options{}); err == nil || read(t, filepath.Join(dir, "main.go")) != source {
			t.Errorf("the actor %q was started over the user's", name)
		}
	}
}

const twoActors = `package p

//callboard:actor
type First struct{}

func (self First) Run() {}

const text = ` + "`\n" + marker + "\n`" + `

MARKER

//callboard:actor
type Second struct{}

func (s *Second) Rank() {}
`

func TestAddMethod(t *testing.T) {
	for _, c := range []struct{ indent, lineEnd string }{{"", "\n"}, {"\t", "\n"}, {"  ", "\r\n"}} {
		path := filepath.Join(t.TempDir(), "a.go")
		ends := strings.NewReplacer("\n", c.lineEnd)
		before, after, _ := strings.Cut(twoActors, "MARKER")
		write(t, path, ends.Replace(before+c.indent+marker+after))
		ok(t, codegen.AddMethod(path, "Rank"))
		got := read(t, path)

		before = strings.Replace(before, "\n", "\n\nimport \"context\"\n", 1)
		added, startsRight := strings.CutPrefix(got, ends.Replace(before))
		added, endsRight := strings.CutSuffix(added, ends.Replace(c.indent+marker+after))
		signature := ends.Replace("\n" + c.indent + "func (self *First) Rank(_ context.Context, in RankIn) (RankOut, error) {\n" + c.indent + "\tout")
		if !startsRight || !endsRight || !strings.Contains(added, signature) {
			t.Errorf("%q: got\n%s", c, got)
		}
		ok(t, codegen.AddMethod(path, "Rank"))
		if read(t, path) != got {
			t.Errorf("%q: a second run changed the file", c)
		}
	}
}

func TestAddMethodRefuses(t *testing.T) {
	const actor = "package p\n//callboard:actor\ntype A struct{}\n"
	for _, c := range []struct{ source, name, want string }{
		{actor, "Rank", "a.go has no marker; add this line where methods should go: " + marker},
		{actor + marker + "\n" + marker, "Rank", "a.go:5: this is a second marker"},
		{actor + "func f() {\n" + marker + "\n}", "Rank", "a.go:5: the marker is inside a declaration"},
		{actor + "var x int " + marker, "Rank", "a.go:4: the marker is inside a declaration"},
		{"package p\n" + marker, "Rank", "a.go:2: no actor comes before the marker"},
		{actor + "type RankIn int\n" + marker, "Rank", "a.go:4: the new method needs the name RankIn"},
		{actor + marker, "Save", "the name of a hook"},
		{actor + marker, "rank", "not an exported Go name"},
		{actor + "func (\n" + marker, "Rank", "a.go:5:"},
	} {
		path := filepath.Join(t.TempDir(), "a.go")
		write(t, path, c.source)
		if err := codegen.AddMethod(path, c.name); err == nil || !strings.Contains(err.Error(), c.want) || read(t, path) != c.source {
			t.Errorf("%q: got %v, want %q and no change", c.source, err, c.want)
		}
	}
}
