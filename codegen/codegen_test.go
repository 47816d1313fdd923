package codegen_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/callboard/callboard/codegen"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	ok(t, err)
	return string(data)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	ok(t, os.WriteFile(path, []byte(content), 0o600))
}

// userModule returns the folder of a new module that depends on this checkout.
func userModule(t *testing.T) string {
	t.Helper()
	const callboard = "github.com/callboard/callboard"
	root, err := filepath.Abs("..")
	ok(t, err)
	dir := t.TempDir()
	mod := strings.Replace(read(t, "../go.mod"), callboard, "example.com/user", 1)
	write(t, filepath.Join(dir, "go.mod"), fmt.Sprintf("%s\nrequire %s v0.0.0\nreplace %[2]s => %q\n", mod, callboard, root))
	write(t, filepath.Join(dir, "go.sum"), read(t, "../go.sum"))
	return dir
}

func goTool(t *testing.T, dir string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), "go", args...)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("go %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

func TestGeneratedCodeWorks(t *testing.T) {
	dir := userModule(t)
	ok(t, os.CopyFS(dir, os.DirFS("testdata/features")))
	ok(t, codegen.Generate(t.Context(), dir, codegen.Options{}))
	goTool(t, dir, "vet")
	goTool(t, dir, "test")
}

func TestTheOldFileDoesNotMatter(t *testing.T) {
	dir := userModule(t)
	ok(t, os.CopyFS(dir, os.DirFS("testdata/features")))
	write(t, filepath.Join(dir, "other.go"), "//go:build ignore\n\npackage main\n")
	path := filepath.Join(dir, codegen.FileName)
	ok(t, codegen.Generate(t.Context(), dir, codegen.Options{}))
	want := read(t, path)
	for _, old := range []string{want, "<<<<<<< ours\n", "package renamed\n\nimport \"example.com/user/gone\"\n\nvar _ = gone.Type\n"} {
		write(t, path, old)
		ok(t, codegen.Generate(t.Context(), dir, codegen.Options{}))
		if read(t, path) != want {
			t.Errorf("after %.30q, the file is different", old)
		}
	}
}

var wantComment = regexp.MustCompile(`// want( below)?: (.*)`)

func TestMistakes(t *testing.T) {
	const dir = "testdata/mistakes"
	err := codegen.Generate(t.Context(), dir, codegen.Options{})
	if err == nil {
		t.Fatal("there was no error")
	}
	got := make(map[string]string)
	for line := range strings.SplitSeq(err.Error(), "\n") {
		place, message, _ := strings.Cut(line, ": ")
		if place = filepath.Base(place); got[place] != "" {
			t.Errorf("%s has a second error: %s", place, message)
		}
		got[place] = message
	}
	files, _ := filepath.Glob(dir + "/*.go")
	for _, file := range files {
		for i, line := range strings.Split(read(t, file), "\n") {
			match := wantComment.FindStringSubmatch(line)
			if match == nil {
				continue
			}
			place := fmt.Sprintf("%s:%d", filepath.Base(file), i+1+min(len(match[1]), 1))
			if !strings.Contains(got[place], match[2]) {
				t.Errorf("%s: got %q, want %q", place, got[place], match[2])
			}
			delete(got, place)
		}
	}
	for place, message := range got {
		t.Errorf("%s: unexpected: %s", place, message)
	}
}

func TestPackagesThatCannotBeRead(t *testing.T) {
	const actor = "\n//callboard:actor\ntype A struct{}\nfunc (A) Run(context.Context, gone.In) error { return nil }\n"
	for source, want := range map[string]string{
		"":                      "has no Go files",
		"package p\n":           "a.go:1: package p has no actor",
		"package p\n\nfunc (\n": "a.go:3:",
		"package p\nimport (\"context\"; \"example.com/user/gone\")" + actor: "a.go:5: a type here does not compile (could not import example.com/user/gone",
	} {
		dir := userModule(t)
		if source != "" {
			write(t, filepath.Join(dir, "a.go"), source)
		}
		if err := codegen.Generate(t.Context(), dir, codegen.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", source, err, want)
		}
		if _, err := os.Stat(filepath.Join(dir, codegen.FileName)); err == nil {
			t.Errorf("%q: a file was written", source)
		}
	}
}

func TestAFolderThatCannotImportTheSDK(t *testing.T) {
	outside, unrelated := t.TempDir(), t.TempDir()
	write(t, filepath.Join(unrelated, "go.mod"), "module example.com/user\n\ngo 1.26\n")
	for dir, want := range map[string]string{outside: "go mod init", unrelated: "go get -tool"} {
		_, err := codegen.NewActor(dir, "Judge", codegen.Options{})
		ok(t, err)
		if err := codegen.Generate(t.Context(), dir, codegen.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
