//go:build linux && (amd64 || arm64)

package quietio

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// largeBytes is the size from which a call takes long enough for the scheduler to want to know.
const largeBytes = 64 << 10

// conn uses read and write, whose bytes the kernel counts for the process, and those of recv and send not.
type conn struct {
	net.Conn
	raw syscall.RawConn
}

// Wrap takes a connection over, and makes its Read and Write quiet.
func Wrap(tcp *net.TCPConn) net.Conn {
	raw, _ := tcp.SyscallConn() // fails only for a nil one
	return &conn{Conn: tcp, raw: raw}
}

func (c *conn) Read(data []byte) (n int, err error) {
	if len(data) == 0 || len(data) > largeBytes {
		return c.Conn.Read(data)
	}
	waitErr := c.raw.Read(func(fd uintptr) bool {
		n, err = transfer(unix.SYS_READ, fd, data, 0)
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

func (c *conn) Write(data []byte) (int, error) {
	written := offer(c.raw, unix.SYS_WRITE, data)
	if written == len(data) {
		return written, nil
	}
	n, err := c.Conn.Write(data[written:])
	return written + n, err
}

// SendWhatFits never waits, and may write nothing. An error comes when the rest is written.
func SendWhatFits(socket syscall.RawConn, data []byte) int {
	return offer(socket, unix.SYS_SENDTO, data)
}

func offer(socket syscall.RawConn, call uintptr, data []byte) (written int) {
	if len(data) > 0 && len(data) <= largeBytes {
		_ = socket.Write(func(fd uintptr) bool {
			written, _ = transfer(call, fd, data, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
			return true
		})
	}
	return written
}

// ReadOrYield never waits. If nothing has come, it lets others have the core. An error comes with an ordinary read.
func ReadOrYield(socket syscall.RawConn, data []byte) (n int) {
	_ = socket.Control(func(fd uintptr) {
		if n, _ = transfer(unix.SYS_RECVFROM, fd, data, unix.MSG_DONTWAIT); n == 0 {
			_, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
	})
	return n
}

// transfer makes a call that never sleeps, so no signal interrupts it. Only recv and send heed the flags.
func transfer(call, fd uintptr, data []byte, flags uintptr) (int, error) {
	return result(unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), flags, 0, 0))
}

func result(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func receive(fd uintptr, data, control []byte) (n, controlBytes int, err error) {
	vector := unix.Iovec{Base: &data[0], Len: uint64(min(len(data), largeBytes))}
	message := unix.Msghdr{Iov: &vector, Iovlen: 1, Control: &control[0], Controllen: uint64(len(control))}
	n, err = result(unix.RawSyscall(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&message)), unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC))
	return n, int(message.Controllen), err
}

// Arrivals stands for a Unix socket in Go's poller: it is an epoll set that asks of the socket only whether it can be read.
type Arrivals struct {
	set          *os.File
	poll, socket syscall.RawConn

	// The rest is the read that is under way. Closures for each one would cost as much as its system call.
	try             func(uintptr) bool
	take            func(uintptr)
	data, control   []byte
	n, controlBytes int
	err             error
}

// Watch begins to watch a socket, which it does not take over.
func Watch(socket syscall.RawConn) (*Arrivals, error) {
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	closed := socket.Control(func(fd uintptr) {
		err = unix.EpollCtl(set, unix.EPOLL_CTL_ADD, int(fd), &unix.EpollEvent{Events: unix.EPOLLIN})
	})
	if err = errors.Join(closed, os.NewSyscallError("epoll_ctl", err), unix.SetNonblock(set, true)); err != nil {
		return nil, errors.Join(err, unix.Close(set))
	}
	a := &Arrivals{set: os.NewFile(uintptr(set), "socket"), socket: socket}
	a.poll, _ = a.set.SyscallConn() // fails only for a nil file
	a.take = func(fd uintptr) { a.n, a.controlBytes, a.err = receive(fd, a.data, a.control) }
	a.try = func(uintptr) bool {
		if closed := a.socket.Control(a.take); closed != nil {
			a.err = closed
		}
		return a.err != syscall.EAGAIN //nolint:errorlint // a bare errno
	}
	return a, nil
}

// Receive waits for data, and also returns the length of the control messages. One goroutine may call it.
func (a *Arrivals) Receive(data, control []byte) (n, controlBytes int, _ error) {
	a.data, a.control = data, control
	err := a.poll.Read(a.try)
	if a.data = nil; err != nil {
		return 0, 0, err
	}
	return a.n, a.controlBytes, os.NewSyscallError("recvmsg", a.err)
}

// Close makes Receive fail.
func (a *Arrivals) Close() { _ = a.set.Close() }
