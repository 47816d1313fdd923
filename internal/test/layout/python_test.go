package layout_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func pythonImports(t *testing.T) (imports map[string][]string) {
	t.Helper()
	watchSource()
	list := exec.Command("python3", "testdata/imports.py", "../../../python")
	list.Stderr = os.Stderr
	output, err := list.Output()
	if err == nil {
		err = json.Unmarshal(output, &imports)
	}
	if err != nil || len(imports) == 0 {
		t.Fatalf("found %d modules: %v", len(imports), err)
	}
	return imports
}

func TestPythonHasNoImportCycle(t *testing.T) {
	imports, cleared := pythonImports(t), map[string]bool{}
	var visit func(path []string, module string)
	visit = func(path []string, module string) {
		if at := slices.Index(path, module); at >= 0 {
			t.Fatalf("a cycle: %s -> %s", strings.Join(path[at:], " -> "), module)
		}
		if !cleared[module] {
			for _, imported := range imports[module] {
				visit(append(path, module), imported)
			}
		}
		cleared[module] = true
	}
	for module := range imports {
		visit(nil, module)
	}
}

func TestWhatAPythonModuleNeverImports(t *testing.T) {
	const declarations, engine, tensors = `callboard\.hf\._(settings|columns|versions)`, `callboard\.hf\._engine.*`, `(torch|transformers|peft)(\..*)?`
	const actors = `callboard\.hf(\._(base|lm|policy|reward|trainable|trainer))?`
	imports := pythonImports(t)
	for modules, banned := range map[string]string{
		declarations:         engine + "|" + actors + "|" + tensors + `|callboard\.torch.*`,
		engine:               actors,
		actors:               tensors,
		`callboard(\._\w+)?`: `callboard\.hf.*`,
	} {
		checked := 0
		for module, imported := range imports {
			if !matches(modules, module) {
				continue
			}
			checked++
			if at := slices.IndexFunc(imported, func(name string) bool { return matches(banned, name) }); at >= 0 {
				t.Errorf("%s imports %s", module, imported[at])
			}
		}
		if checked == 0 {
			t.Errorf("no module matches %s", modules)
		}
	}
}
