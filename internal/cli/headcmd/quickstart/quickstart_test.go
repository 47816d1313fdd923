package quickstart_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/cli/headcmd/quickstart"
)

func read(t *testing.T, dir, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestWriteGivesTheFilesInConfigs(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "folder")
	for range 2 {
		if err := quickstart.Write(dir); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"quickstart.yaml", "pipeline.schema.json", "data/sort.jsonl"} {
		if !bytes.Equal(read(t, dir, name), read(t, "../../../../configs", name)) {
			t.Errorf("configs/%s is out of date; edit internal/cli/headcmd/quickstart, and run go generate", name)
		}
	}
	for line := range bytes.Lines(read(t, dir, "data/sort.jsonl")) {
		var row struct{ Prompt, Answer string }
		err := json.Unmarshal(line, &row)
		if n := len(row.Prompt); err != nil || n < 3 || n > 6 || string(slices.Sorted(slices.Values([]byte(row.Prompt)))) != row.Answer {
			t.Fatalf("bad line %s (%v)", line, err)
		}
	}
}

func TestWriteLeavesAUsersFileAlone(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "quickstart.yaml"), []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := quickstart.Write(dir); err == nil || !strings.Contains(err.Error(), "quickstart.yaml") {
		t.Errorf("got %v", err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || string(read(t, dir, "quickstart.yaml")) != "mine" {
		t.Error("the folder was changed")
	}
}
