package transport

import (
	"net"
	"sync"

	"github.com/callboard/callboard/internal/base/wire/quietio"
)

// outlet lies under a session's TLS. Its Write never waits, so whoever has a message can send it on the
// spot, and a stopped peer holds nobody up. Callers bound what they have in flight.
type outlet struct {
	*quietio.Conn

	mu sync.Mutex
	// While draining is set, a goroutine writes what did not fit, and backlog is what comes after that.
	draining bool
	backlog  net.Buffers
	err      error
}

func (o *outlet) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err != nil {
		return 0, o.err
	}
	rest := data
	if !o.draining {
		if rest = data[o.WriteWhatFits(data):]; len(rest) == 0 {
			return len(data), nil
		}
		o.draining = true
		go o.drain()
	}
	o.backlog = append(o.backlog, append([]byte(nil), rest...))
	return len(data), nil
}

func (o *outlet) drain() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.err == nil && len(o.backlog) > 0 {
		pieces := o.backlog
		o.backlog = nil
		o.mu.Unlock()
		_, err := pieces.WriteTo(o.Conn.Conn)
		o.mu.Lock()
		o.err = err
	}
	if o.draining, o.backlog = false, nil; o.err != nil {
		_ = o.Close() // so that the reader learns of it
	}
}
