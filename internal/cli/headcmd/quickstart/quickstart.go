// Package quickstart makes the quickstart's pipeline file and its data. The
// copies in configs/ are generated from it.
package quickstart

//go:generate go run generate.go ../../../../configs

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/callboard/callboard/internal/base/pipefile"
)

const prompts = 4096

//go:embed quickstart.yaml
var pipeline []byte

// Write puts quickstart.yaml, its schema and data/sort.jsonl into dir. If any is there
// with other content, it writes nothing.
func Write(dir string) error {
	type file struct {
		path    string
		content []byte
	}
	var missing []file
	for _, f := range []file{
		{filepath.Join(dir, "quickstart.yaml"), pipeline},
		{filepath.Join(dir, pipefile.SchemaFile), pipefile.Schema},
		{filepath.Join(dir, "data", "sort.jsonl"), sortTask()},
	} {
		switch old, err := os.ReadFile(f.path); {
		case errors.Is(err, fs.ErrNotExist):
			missing = append(missing, f)
		case err != nil:
			return err
		case !bytes.Equal(old, f.content):
			return fmt.Errorf("%s exists with other content; move it away, or choose another folder", f.path)
		}
	}
	for _, f := range missing {
		if err := os.MkdirAll(filepath.Dir(f.path), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(f.path, f.content, 0o666); err != nil {
			return err
		}
	}
	return nil
}

// sortTask returns distinct prompts of 3 to 6 digits, each with its digits in order.
func sortTask() []byte {
	// Unlike rand.Rand's methods, PCG's own output is fixed across Go releases.
	random := rand.NewPCG(1, 2)
	seen := make(map[string]bool, prompts)
	var lines []byte
	for len(seen) < prompts {
		digits := make([]byte, 3+random.Uint64()%4)
		for i := range digits {
			digits[i] = '0' + byte(random.Uint64()%10)
		}
		if prompt := string(digits); !seen[prompt] {
			seen[prompt] = true
			slices.Sort(digits)
			lines = fmt.Appendf(lines, "{\"prompt\": %q, \"answer\": %q}\n", prompt, digits)
		}
	}
	return lines
}
