package logfile

import (
	"bytes"
	"time"
)

// restartMark begins the line that parts one process's output from the next one's.
const restartMark = "[callboard: a new process starts here, at "

const markTime = "2006-01-02 15:04:05.000Z07:00]"

// MarkRestart adds that line, after ending any that the last process has left open.
func (w *Writer) MarkRestart(at time.Time) error {
	mark, last := restartMark+at.UTC().Format(markTime)+"\n", make([]byte, 1)
	if info, err := w.file.Stat(); err == nil && info.Size() > 0 {
		if _, err := w.file.ReadAt(last, info.Size()-1); err == nil && last[0] != '\n' {
			mark = "\n" + mark
		}
	}
	_, err := w.Write([]byte(mark))
	return err
}

// RestartedAt returns the time in a line, if it is such a mark.
func RestartedAt(line []byte) (at time.Time, isMark bool) {
	rest, ok := bytes.CutPrefix(line, []byte(restartMark))
	if !ok {
		return at, false
	}
	at, err := time.Parse(markTime, string(bytes.TrimSpace(rest)))
	return at, err == nil
}
