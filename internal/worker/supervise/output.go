package supervise

import (
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/callboard/callboard/internal/run/logfile"
)

const (
	// restoreAfter is how soon the log of a silent program is back, if it is removed.
	restoreAfter = 2 * time.Second
	// lastReads empty any pipe. What comes later is from a process that has escaped.
	lastReads = 32
)

// output copies what the program prints to its log. The supervisor does that, and not
// the starter, so that the program's last words are kept even if the starter is killed.
type output struct {
	programs *os.File
	ending   atomic.Bool
	done     chan struct{}
}

func startOutput(path string) (*output, error) {
	log, err := logfile.Append(path)
	if err != nil {
		return nil, err
	}
	ours, programs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o := &output{programs: programs, done: make(chan struct{})}
	go o.copy(ours, log)
	return o, nil
}

func (o *output) copy(pipe *os.File, log *logfile.Writer) {
	defer close(o.done)
	defer log.Close()
	buffer := make([]byte, 64<<10)
	for left := lastReads; left > 0; {
		ending := o.ending.Load()
		if ending {
			left--
		}
		_ = pipe.SetReadDeadline(time.Now().Add(restoreAfter))
		n, err := pipe.Read(buffer)
		if n > 0 {
			_, _ = log.Write(buffer[:n]) // a full disk must not stop the program
		} else if _ = log.Restore(); ending || !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}

// finish returns once all is written. The program must be gone.
func (o *output) finish() {
	o.ending.Store(true)
	_ = o.programs.Close()
	<-o.done
}
