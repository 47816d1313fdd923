// Package layout_test holds the repository to its import rules, and the docs to the code.
package layout_test

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

const (
	ourPrefix = "github.com/callboard/callboard/"
	// In the patterns below, @ stands for ourPrefix.
	sdkPackages  = `@(actor|batching|cluster|codegen|gpu|metricsreduce|pipeline|rl|scheduler)(/.*)?`
	purePackages = `@(batching|metricsreduce|rl|scheduler|internal/(base/pipefile|planner|run/history|head/(state|placement|controller(/flow)?)|worker/ledger))`
)

type goPackage struct {
	ImportPath, Name, Dir, Doc       string
	Standard                         bool
	Imports, Deps, GoFiles, CgoFiles []string
}

// go test reuses a result until something that the test itself has read changes, and it does not see what other programs read.
var watchSource = sync.OnceFunc(func() {
	_ = filepath.WalkDir("../../..", func(path string, entry fs.DirEntry, _ error) error {
		if entry.IsDir() && path != "../../.." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return nil
	})
})

var listPackages = sync.OnceValues(func() ([]byte, error) {
	watchSource()
	list := exec.Command("go", "list", "-deps", "-json=ImportPath,Name,Dir,Doc,Standard,Imports,Deps,GoFiles,CgoFiles", "../../../...")
	list.Env, list.Stderr = append(os.Environ(), "CGO_ENABLED=1"), os.Stderr
	return list.Output()
})

func short(path string) string { return strings.Replace(path, ourPrefix, "@", 1) }

func matches(pattern, name string) bool {
	return regexp.MustCompile("^(?:" + pattern + ")$").MatchString(short(name))
}

// packagesLike returns those of our packages and their dependencies that match. A rule about none would always hold, so that fails.
func packagesLike(t *testing.T, pattern string) (found []goPackage) {
	t.Helper()
	output, err := listPackages()
	if err != nil {
		t.Fatal(err)
	}
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var p goPackage
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		if matches(pattern, p.ImportPath) {
			found = append(found, p)
		}
	}
	if len(found) == 0 {
		t.Fatalf("no package matches %s", pattern)
	}
	return found
}

func TestWhatAPackageNeverDependsOn(t *testing.T) {
	const raft, nvml, grpc = ".*/raft.*", ".*/go-nvml/.*|@gpu", "google.golang.org/grpc.*"
	for packages, banned := range map[string][]string{
		"@(batching|metricsreduce|scheduler|gpu)": {"@.*"},
		"@actor(/.*)?|@codegen|@pipeline":         {raft, nvml, grpc},
		"@cluster":                                {raft, nvml},
		"@internal/head(/.*)?":                    {"@internal/worker(/.*)?", nvml},
		"@internal/worker(/.*)?":                  {"@internal/head(/.*)?", raft},
		// The controller knows no algorithm.
		"@internal/head/controller(/.*)?":       {"@rl", "@internal/builtin(/.*)?"},
		"@internal/head/controller/flow":        {"@internal/head(/.*)?", "@internal/run/(history|runfolder)"},
		"@internal/(run|planner|monitor)(/.*)?": {"@internal/(head|worker|cli|embedded)(/.*)?"},
		sdkPackages + "|@cmd/.*":                {"@internal/(test|tools)/.*"},
		purePackages:                            {raft, "@internal/base/transport(/.*)?"},
	} {
		pattern := regexp.MustCompile("^(?:" + strings.Join(banned, "|") + ")$")
		for _, p := range packagesLike(t, packages) {
			for _, dependency := range p.Deps {
				if pattern.MatchString(short(dependency)) {
					t.Errorf("%s depends on %s", p.ImportPath, dependency)
				}
			}
		}
	}
}

func TestWhichOfOurPackagesAPackageMayImport(t *testing.T) {
	// These internal packages give an actor nothing that the SDK withholds from a user's.
	exceptions := map[string]string{
		"@internal/builtin/datareader": "@(python|internal/base/(suggest|files))",             // the wording of a hint, telling a full disk, and the code of its helper
		"@internal/builtin/openai":     "@python",                                             // the tokenizer's code
		"@internal/builtin/report":     "@internal/(run/(summary|samples)|base/(files|seed))", // the worker's summaries of columns, and how the head gets samples
	}
	for packages, allowed := range map[string]string{
		"@rl": "@batching",
		"@(actor(/.*)?|cluster|codegen|pipeline)": sdkPackages + "|@internal/base/.*",
		"@cluster/local":       sdkPackages + "|@internal/(base/.*|embedded)",
		"@internal/base/.*":    "@(batching|metricsreduce|actor/spec|internal/base/.*)",
		"@cmd/.*":              "@internal/cli(/.*)?|@codegen",
		"@examples/.*":         sdkPackages,
		"@internal/builtin/.*": sdkPackages + "|@internal/builtin/.*",
	} {
		for _, p := range packagesLike(t, packages) {
			for _, imported := range p.Imports {
				if matches("@.*", imported) && !matches(allowed+"|"+exceptions[short(p.ImportPath)], imported) {
					t.Errorf("%s imports %s", p.ImportPath, imported)
				}
			}
		}
	}
}

func TestOnlyPackageGPUUsesCgo(t *testing.T) {
	usesCgo := map[string]bool{"C": true}
	for _, p := range packagesLike(t, ".*") { // dependencies come first
		ours := strings.HasPrefix(p.ImportPath, ourPrefix)
		uses := !p.Standard && slices.ContainsFunc(p.Imports, func(imported string) bool { return usesCgo[imported] })
		usesCgo[p.ImportPath] = uses && !ours
		if ours && uses != matches("@gpu", p.ImportPath) {
			t.Errorf("%s uses cgo: %t", p.ImportPath, uses)
		}
	}
}

// A seeded simulation drives the pure packages, so they must have no world but their arguments.
func TestPurePackagesHaveNoIOClockOrGoroutine(t *testing.T) {
	effects := regexp.MustCompile(`^((os|exec|syscall|unix|http|rand|log|slog|zap)\.[A-Z].*|net\.(Dial|Listen|Lookup).*|fmt\.Print.*|filepath\.(Abs|Glob|Walk.*|EvalSymlinks)|` +
		`time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTicker|NewTimer)|runfolder\.(Open|Claim|Occupied|InUse|HoldsRun|ReadPast))$`)
	for _, p := range packagesLike(t, purePackages) {
		for _, name := range p.GoFiles {
			if matches("@internal/base/pipefile", p.ImportPath) && name == "load.go" {
				continue // it reads the file
			}
			positions := token.NewFileSet()
			file, err := parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			for node := range ast.Preorder(file) {
				switch node := node.(type) {
				case *ast.GoStmt:
					t.Errorf("%s starts a goroutine", positions.Position(node.Pos()))
				case *ast.SelectorExpr:
					if owner, ok := node.X.(*ast.Ident); ok && effects.MatchString(owner.Name+"."+node.Sel.Name) {
						t.Errorf("%s uses %s.%s", positions.Position(node.Pos()), owner.Name, node.Sel.Name)
					}
				}
			}
		}
	}
}

func TestEveryPackageSaysItsJob(t *testing.T) {
	for _, p := range packagesLike(t, "@.*") {
		if p.Doc == "" && len(p.GoFiles) > 0 {
			t.Errorf("%s has no package comment", p.ImportPath)
		}
	}
}

func TestEverySDKPackageHasARunnableExample(t *testing.T) {
	for _, p := range packagesLike(t, sdkPackages) {
		if example, _ := os.ReadFile(filepath.Join(p.Dir, "example_test.go")); !strings.Contains(p.ImportPath, "/internal/") && !bytes.Contains(example, []byte("// Output:")) {
			t.Errorf("%s has no example_test.go with an Output comment", p.ImportPath)
		}
	}
}
