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

// Conn is a socket whose Read and Write are quiet.
type Conn struct {
	net.Conn
	raw syscall.RawConn
}

// Socket is a TCP or Unix connection.
type Socket interface {
	net.Conn
	syscall.Conn
}

// Wrap takes a socket over.
func Wrap(socket Socket) *Conn {
	raw, _ := socket.SyscallConn() // fails only for a nil socket
	return &Conn{Conn: socket, raw: raw}
}

func (c *Conn) Read(data []byte) (int, error) {
	if len(data) == 0 || len(data) > largeBytes {
		return c.Conn.Read(data)
	}
	return c.await(func(fd uintptr) (int, error) { return read(fd, data) })
}

// ReadWithControl is Read for a Unix socket, and also returns the length of the control messages.
func (c *Conn) ReadWithControl(data, control []byte) (n, controlBytes int, err error) {
	n, err = c.await(func(fd uintptr) (n int, err error) {
		n, controlBytes, err = receive(fd, data, control)
		return n, err
	})
	return n, controlBytes, err
}

func (c *Conn) await(try func(fd uintptr) (int, error)) (n int, err error) {
	waitErr := c.raw.Read(func(fd uintptr) bool {
		for n, err = try(fd); err == syscall.EINTR; { //nolint:errorlint // a bare errno
			n, err = try(fd)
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
	written := c.WriteWhatFits(data)
	if written == len(data) {
		return written, nil
	}
	n, err := c.Conn.Write(data[written:])
	return written + n, err
}

// WriteWhatFits never waits, and may write nothing. An error comes when the rest is written.
func (c *Conn) WriteWhatFits(data []byte) (written int) {
	if len(data) > 0 && len(data) <= largeBytes {
		_ = c.raw.Write(func(fd uintptr) bool {
			written, _ = write(fd, data)
			return true
		})
	}
	return max(written, 0)
}
