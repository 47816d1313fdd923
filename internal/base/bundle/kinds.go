package bundle

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/files"
)

// maxSettingsBytes is the size past which a file is taken for data.
const maxSettingsBytes = 1 << 20

func isSource(path string) bool {
	return slices.Contains([]string{".py", ".go", ".sh"}, filepath.Ext(path))
}

func isSettings(path string, size int64) bool {
	endings := []string{".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".env", ".txt", ".md", ".jinja", ".j2", ".jsonl", ".csv", ".tsv"}
	return size <= maxSettingsBytes && slices.Contains(endings, strings.ToLower(filepath.Ext(path)))
}

func isHidden(path string) bool { return strings.HasPrefix(filepath.Base(path), ".") }

// isGenerated reports whether a folder is an environment, a run's, or a head's or worker's.
func isGenerated(dir string) bool {
	return filepath.Base(dir) == "node_modules" ||
		slices.ContainsFunc([]string{"pyvenv.cfg", "conda-meta", ".callboard", files.LockName}, func(marker string) bool {
			_, err := os.Lstat(filepath.Join(dir, marker))
			return err == nil
		})
}

func hasSecret(content []byte, secrets [][]byte) bool {
	return slices.ContainsFunc(secrets, func(secret []byte) bool { return len(secret) > 0 && bytes.Contains(content, secret) })
}
