package dashboard

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	logsDir      = "logs"
	logSuffix    = ".log"
	logPartBytes = 128 << 10
)

type logFile struct {
	Name    string    `json:"name"`
	Size    int64     `json:"size"`
	Updated time.Time `json:"updated"`
}

func (f *folder) logList(Run, url.Values) (any, error) {
	logs := []logFile{}
	var entries []fs.DirEntry
	root, err := os.OpenRoot(f.out)
	if err == nil {
		defer root.Close()
		entries, err = fs.ReadDir(root.FS(), logsDir)
	}
	for _, entry := range entries {
		name, isLog := strings.CutSuffix(entry.Name(), logSuffix)
		if info, err := entry.Info(); isLog && err == nil && info.Mode().IsRegular() {
			logs = append(logs, logFile{Name: name, Size: info.Size(), Updated: info.ModTime()})
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil // no actor has started yet
	}
	return logs, err
}

// logPart returns the part of a log that ends at "before", or else its end.
func (f *folder) logPart(_ Run, query url.Values) (any, error) {
	name := query.Get("name")
	if strings.ContainsAny(name, "/\x00") {
		return nil, fmt.Errorf("%w: a log's name is MODEL.REPLICA.RANK, not %q", errBadRequest, name)
	}
	file, info, err := open(f.out, filepath.Join(logsDir, name+logSuffix))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	to, err := integer(query, "before", info.Size())
	if err != nil {
		return nil, err
	}
	to = min(to, info.Size())
	from := max(to-logPartBytes, 0)
	text, err := readRange(file, from, to)
	// The line that is cut belongs to the part before.
	if cut := bytes.IndexByte(text, '\n') + 1; from > 0 && cut < len(text) {
		from, text = from+int64(cut), text[cut:]
	}
	return struct {
		From int64  `json:"from"`
		To   int64  `json:"to"`
		Size int64  `json:"size"`
		Text string `json:"text"`
	}{from, to, info.Size(), string(text)}, err
}
