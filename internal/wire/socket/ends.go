package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/callboard/callboard/internal/quietio"
)

// end is a socket as a [Conn] uses it.
type end interface {
	io.ReadWriteCloser
	WriteWhatFits(data []byte) int
	CloseWrite() error
}

// polledEnd waits in Go's poller, and sets aside the descriptors that arrive.
type polledEnd struct {
	*quietio.Conn
	socket  *net.UnixConn
	control []byte
	fds     []int
}

func (e *polledEnd) Read(data []byte) (int, error) {
	n, controlBytes, err := e.ReadWithControl(data, e.control)
	if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(e.control[:controlBytes])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // other kinds of control message carry none
		e.fds = append(e.fds, fds...)
	}
	return n, err
}

func (e *polledEnd) CloseWrite() error { return e.socket.CloseWrite() }

// blockingEnd waits in the kernel. That takes a thread, but a round trip needs two system calls instead of six.
type blockingEnd struct {
	*os.File
	raw syscall.RawConn
	// impatient lets a read fail once the socket's timeout has passed.
	impatient bool
}

func newBlockingEnd(file *os.File, timeout time.Duration) (*blockingEnd, error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	e, limit := &blockingEnd{File: file, raw: raw}, unix.NsecToTimeval(timeout.Nanoseconds())
	return e, e.control(func(fd int) error { return unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &limit) })
}

func (e *blockingEnd) control(use func(fd int) error) (err error) {
	closed := e.raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(closed, err)
}

func (e *blockingEnd) Read(data []byte) (int, error) {
	for {
		n, err := e.File.Read(data)
		if err == nil || e.impatient || !errors.Is(err, unix.EAGAIN) {
			return n, err
		}
		_ = e.control(func(fd int) error { // the next read tells
			_, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
			return err
		})
	}
}

func (e *blockingEnd) WriteWhatFits(data []byte) (written int) {
	_ = e.raw.Control(func(fd uintptr) { written, _ = unix.SendmsgN(int(fd), data, nil, nil, unix.MSG_DONTWAIT) })
	return max(written, 0)
}

func (e *blockingEnd) shutDown(how int) error {
	return e.control(func(fd int) error { return unix.Shutdown(fd, how) })
}

func (e *blockingEnd) CloseWrite() error { return e.shutDown(unix.SHUT_WR) }

// Close first ends the reads and writes that are under way.
func (e *blockingEnd) Close() error { return errors.Join(e.shutDown(unix.SHUT_RDWR), e.File.Close()) }
