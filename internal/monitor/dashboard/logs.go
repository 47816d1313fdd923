package dashboard

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/callboard/callboard/internal/planner/disclose"
	"github.com/callboard/callboard/internal/run/logfile"
)

const (
	logsDir   = "logs"
	logSuffix = ".log"
	// A log is read in blocks of about this size, and a part of it has two.
	logBlockBytes = 64 << 10
	maxLogMatches = 1000
	// Of a line that matches and is over maxMatchBytes, only an excerpt is shown.
	maxMatchBytes = 2 << 10
	// clockSlack is for a worker's clock, which dates a restart, against the head's, which dates the failure before it.
	clockSlack = 50 * time.Millisecond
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

// openLog is a log at the size that it had. It keeps the first error of reading it.
type openLog struct {
	file *os.File
	size int64
	err  error
}

func fromLog(read func(*openLog, url.Values) (any, error)) reader {
	return func(f *folder, _ Run, query url.Values) (any, error) {
		name := query.Get("name")
		if strings.ContainsAny(name, "/\x00") {
			return nil, fmt.Errorf("%w: a log's name is MODEL.REPLICA.RANK, not %q", errBadRequest, name)
		}
		file, info, err := open(f.out, filepath.Join(logsDir, name+logSuffix))
		if err != nil {
			return nil, err
		}
		defer file.Close()
		log := &openLog{file: file, size: info.Size()}
		value, err := read(log, query)
		return value, errors.Join(err, log.err)
	}
}

func (l *openLog) lastBlock() int64 { return l.size / logBlockBytes }

// block returns the lines that begin in the n-th stretch of the file, and where they do. No request can
// choose another place to cut a line, where half of a URL would not be seen to hold a secret.
func (l *openLog) block(n int64) (text []byte, offset int64) {
	offset = max(n*logBlockBytes-1, 0)
	text, err := readRange(l.file, offset, min((n+2)*logBlockBytes, l.size))
	l.err = cmp.Or(l.err, err)
	// A line that fills a whole stretch is cut at its start.
	lineFrom := func(at int) int {
		at = min(at, len(text))
		ahead := text[max(at-1, 0):min(at+logBlockBytes-1, len(text))]
		if end := bytes.IndexByte(ahead, '\n'); end >= 0 {
			return max(at-1, 0) + end + 1
		} else if len(ahead) < logBlockBytes {
			return len(text)
		}
		return at
	}
	from, to := 0, lineFrom(int((n+1)*logBlockBytes-offset))
	if n > 0 {
		from = lineFrom(1)
	}
	return text[from:to], offset + int64(from)
}

// lines yields those of the blocks from first to last, each with its offset.
func (l *openLog) lines(first, last int64) iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		for n := max(first, 0); n <= min(last, l.lastBlock()) && l.err == nil; n++ {
			text, at := l.block(n)
			for line := range bytes.Lines(text) {
				if !yield(at, line) {
					return
				}
				at += int64(len(line))
			}
		}
	}
}

type logLine struct {
	At   int64  `json:"at"`
	Text string `json:"text"`
	// Restart is set on the mark before a new process.
	Restart time.Time `json:"restart,omitzero"`
}

var colorCode = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`)

// asShown drops color codes, what a progress bar has written over, and secrets.
func asShown(line []byte) []byte {
	line = bytes.TrimRight(line, "\r\n")
	if line = line[bytes.LastIndexByte(line, '\r')+1:]; bytes.IndexByte(line, '\x1b') >= 0 {
		line = colorCode.ReplaceAll(line, nil)
	}
	return disclose.Messages(line)
}

func newLogLine(at int64, shown []byte) logLine {
	restart, _ := logfile.RestartedAt(shown)
	return logLine{at, string(shown), restart}
}

type logPart struct {
	Lines []logLine `json:"lines"`
	Size  int64     `json:"size"`
	// At is the offset that it is around, or nil for the end. Earlier and Later are those of its neighbours.
	At      *int64 `json:"at"`
	Earlier *int64 `json:"earlier"`
	Later   *int64 `json:"later"`
}

// part returns what is around the offset "at", or around a failure at "time", or else the log's end.
func (l *openLog) part(query url.Values) (any, error) {
	part, middle := logPart{Lines: []logLine{}, Size: l.size}, l.lastBlock()
	if query.Has("at") {
		at, err := integer(query, "at", 0)
		if err != nil {
			return nil, err
		}
		part.At = new(min(at, (middle+1)*logBlockBytes))
	} else if when, err := time.Parse(time.RFC3339, query.Get("time")); err == nil {
		part.At = l.failure(when.Add(-clockSlack), []byte(query.Get("near")))
	}
	if part.At != nil {
		middle = (*part.At + logBlockBytes/2) / logBlockBytes
	}
	for at, line := range l.lines(middle-1, middle) {
		part.Lines = append(part.Lines, newLogLine(at, asShown(line)))
	}
	if middle > 1 {
		part.Earlier = new((middle - 2) * logBlockBytes)
	}
	if (middle+1)*logBlockBytes < l.size {
		part.Later = new((middle + 2) * logBlockBytes)
	}
	return part, nil
}

// failure looks in the process that ran at a time for the last line with a text, or else for the mark at its end.
func (l *openLog) failure(when time.Time, text []byte) (found *int64) {
	for at, line := range l.lines(0, l.lastBlock()) {
		switch restart, isMark := logfile.RestartedAt(line); {
		case isMark && restart.After(when):
			return cmp.Or(found, &at)
		case isMark:
			found = nil
		case len(text) > 0 && bytes.Contains(asShown(line), text):
			found = &at
		}
	}
	return found
}

// matches returns the last lines of the whole log that have a text in any case, after leaving out "skip" of them.
func (l *openLog) matches(query url.Values) (any, error) {
	skip, err := integer(query, "skip", 0)
	wanted := bytes.ToLower([]byte(query.Get("q")))
	found := struct {
		Lines []logLine `json:"lines"`
		Count int64     `json:"count"`
	}{Lines: []logLine{}}
	for n := l.lastBlock(); n >= 0; n-- {
		var own []logLine
		for at, line := range l.lines(n, n) {
			if shown := asShown(line); bytes.Contains(bytes.ToLower(shown), wanted) {
				if len(shown) > maxMatchBytes {
					shown = []byte(phrase{lower: string(wanted)}.excerpt(string(shown)))
				}
				own = append(own, newLogLine(at, shown))
			}
		}
		for _, line := range slices.Backward(own) {
			if found.Count++; found.Count > skip && len(found.Lines) < maxLogMatches {
				found.Lines = append(found.Lines, line)
			}
		}
	}
	slices.Reverse(found.Lines)
	return found, err
}
