// Package vectors runs tests over the golden vectors, whose format
// testdata/vectors/README.md describes.
package vectors

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

const folderVariable = "CALLBOARD_VECTORS"

// Case is one case of a topic. It hides its name, because other sets name
// their cases differently: decide by Input, Fails and Quirk.
type Case[In, Want any] struct {
	Input    In
	Expected Want   // the zero value if Fails
	Fails    bool   // any error is the right outcome
	Quirk    string // if set, Expected and Fails record behaviour that need not be copied
}

// Failed ends the test unless err is set exactly when the case expects an
// error. It reports whether there was one, and so nothing is left to compare.
func (c Case[In, Want]) Failed(t testing.TB, err error) bool {
	t.Helper()
	switch {
	case c.Fails && err == nil:
		t.Fatal("got no error, want one")
	case !c.Fails && err != nil:
		t.Fatalf("unexpected error: %v", err)
	}
	return c.Fails
}

// Run calls check in a subtest for each case of a topic such as "concat".
// In and Want are decoded by encoding/json; build them from [Float], [Tensor]
// and [Value]. A missing or empty topic fails the test.
func Run[In, Want any](t *testing.T, topic string, check func(*testing.T, Case[In, Want])) {
	t.Helper()
	cases, err := load(topic)
	if err != nil {
		t.Fatal(err)
	}
	for _, raw := range cases {
		t.Run(raw.Name, func(t *testing.T) {
			c, err := decode[In, Want](raw)
			if err != nil {
				t.Fatal(err)
			}
			check(t, c)
		})
	}
}

type rawCase struct {
	Name, Quirk     string
	Input, Expected json.RawMessage
}

func load(topic string) ([]rawCase, error) {
	dir, err := folder()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, topic+".json")
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w (%s chooses the folder)", err, folderVariable)
	}
	var file struct{ Cases []rawCase }
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(file.Cases) == 0 {
		return nil, fmt.Errorf("%s has no cases", path)
	}
	return file.Cases, nil
}

func decode[In, Want any](raw rawCase) (Case[In, Want], error) {
	c := Case[In, Want]{Quirk: raw.Quirk}
	if err := json.Unmarshal(raw.Input, &c.Input); err != nil {
		return c, fmt.Errorf("input: %w", err)
	}
	var outcome struct{ Error *string }
	if err := json.Unmarshal(raw.Expected, &outcome); err != nil {
		return c, fmt.Errorf("expected: %w", err)
	}
	if c.Fails = outcome.Error != nil; c.Fails {
		return c, nil
	}
	if err := json.Unmarshal(raw.Expected, &c.Expected); err != nil {
		return c, fmt.Errorf("expected: %w", err)
	}
	return c, nil
}

// folder resolves a relative path against the module root, since each
// package's tests run in their own folder.
func folder() (string, error) {
	dir := os.Getenv(folderVariable)
	if filepath.IsAbs(dir) {
		return dir, nil
	}
	if dir == "" {
		dir = filepath.Join("testdata", "vectors")
	}
	root, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for {
		if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
			return filepath.Join(root, dir), nil
		}
		parent := filepath.Dir(root)
		if parent == root {
			return "", errors.New("no go.mod above the current folder; set " + folderVariable + " to an absolute path")
		}
		root = parent
	}
}
