// Package quietio reads and writes sockets without telling the Go scheduler.
//
// An ordinary system call wakes the runtime's monitor thread, which then sleeps and wakes
// a few times more. A process that is idle between small messages spends a third of its time
// on that. These sockets never block, so the monitor has nothing to do for them.
//
// The monitor also wakes for any timer. A process with none should call [KeepWatch].
package quietio

import (
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// largeBytes is the size from which a call takes long enough for the scheduler to want to know.
const largeBytes = 64 << 10

// KeepWatch bounds the time for which goroutines that use all cores can keep the others from running.
func KeepWatch() { time.AfterFunc(watchEvery, KeepWatch) }

const watchEvery = 100 * time.Millisecond

// Conn is a TCP connection whose Read and Write are quiet.
type Conn struct {
	net.Conn
	raw syscall.RawConn
}

// Wrap takes a connection over.
func Wrap(conn *net.TCPConn) *Conn {
	raw, _ := conn.SyscallConn() // fails only for a nil one
	return &Conn{Conn: conn, raw: raw}
}

func (c *Conn) Read(data []byte) (n int, err error) {
	if len(data) == 0 || len(data) > largeBytes {
		return c.Conn.Read(data)
	}
	waitErr := c.raw.Read(func(fd uintptr) bool {
		for n, err = read(fd, data); err == syscall.EINTR; { //nolint:errorlint // a bare errno
			n, err = read(fd, data)
		}
		return err != syscall.EAGAIN //nolint:errorlint // a bare errno
	})
	switch {
	case waitErr != nil:
		return 0, waitErr
	case err != nil:
		return 0, &net.OpError{Op: "read", Net: c.LocalAddr().Network(), Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError("read", err)}
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

func (c *Conn) Write(data []byte) (int, error) {
	written := SendWhatFits(c.raw, data)
	if written == len(data) {
		return written, nil
	}
	n, err := c.Conn.Write(data[written:])
	return written + n, err
}

// SendWhatFits never waits, and may write nothing. An error comes when the rest is written.
func SendWhatFits(socket syscall.RawConn, data []byte) (written int) {
	if len(data) > 0 && len(data) <= largeBytes {
		_ = socket.Write(func(fd uintptr) bool {
			written, _ = send(fd, data)
			return true
		})
	}
	return max(written, 0)
}

// ReadOrYield never waits. If nothing has come, it lets others have the core. An error comes with an ordinary read.
func ReadOrYield(socket syscall.RawConn, data []byte) (n int) {
	_ = socket.Control(func(fd uintptr) {
		if n, _ = read(fd, data); n <= 0 {
			yield()
		}
	})
	return n
}
