package socket

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/callboard/callboard/internal/base/wire/quietio"
)

// end is a socket as a [Conn] uses it. It is in blocking mode, and Go's poller does not know it: that would ask
// to hear of room to write as well, and so wake this process each time that the peer has read a message.
type end struct {
	*os.File
	raw syscall.RawConn
	// arrivals is what a read waits for in Go's poller. Without it a read waits in the kernel. That takes a thread, but fewer system calls.
	arrivals *quietio.Arrivals
	// impatient lets a read in the kernel fail once the socket's timeout has passed.
	impatient bool
	// brisk means that the last read in the kernel took less than spinFor.
	brisk bool
	// fds are the descriptors that have arrived.
	fds     []int
	control []byte
}

// newEnd takes over a file that is a Unix socket in blocking mode.
func newEnd(file *os.File) *end {
	raw, _ := file.SyscallConn() // fails only for a nil file
	return &end{File: file, raw: raw}
}

func (e *end) with(use func(fd int) error) (err error) {
	closed := e.raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(closed, err)
}

func (e *end) waitInPoller() error {
	e.control = make([]byte, unix.CmsgSpace(4*maxFilesPerWrite))
	var err error
	e.arrivals, err = quietio.Watch(e.raw)
	return err
}

func (e *end) waitInKernel(timeout time.Duration) error {
	limit := unix.NsecToTimeval(timeout.Nanoseconds())
	return e.with(func(fd int) error { return unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &limit) })
}

func (e *end) Read(data []byte) (int, error) {
	if e.arrivals == nil {
		return e.readInKernel(data)
	}
	n, controlBytes, err := e.arrivals.Receive(data, e.control)
	if err != nil {
		return 0, err
	}
	if n == 0 {
		return 0, io.EOF
	}
	messages, err := unix.ParseSocketControlMessage(e.control[:controlBytes])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // other kinds of control message carry none
		e.fds = append(e.fds, fds...)
	}
	return n, err
}

// spinFor is how long a read looks for data before it sleeps, while messages come briskly. Waking an idle core takes longer than a call.
const spinFor = 100 * time.Microsecond

func (e *end) readInKernel(data []byte) (int, error) {
	began := time.Now()
	defer func() { e.brisk = time.Since(began) < spinFor }()
	for e.brisk && time.Since(began) < spinFor {
		if n := quietio.ReadOrYield(e.raw, data); n > 0 {
			return n, nil
		}
	}
	for {
		n, err := e.File.Read(data)
		if err == nil || e.impatient || !errors.Is(err, unix.EAGAIN) {
			return n, err
		}
		_ = e.with(func(fd int) error { // the next read tells
			_, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
			return err
		})
	}
}

// writeWhatFits never waits, and may write nothing. An error comes when the rest is written.
func (e *end) writeWhatFits(data []byte) int { return quietio.SendWhatFits(e.raw, data) }

func (e *end) write(w write) error {
	if len(w.fds) == 0 {
		w.data = w.data[e.writeWhatFits(w.data):]
	} else if err := e.with(func(fd int) error {
		n, err := unix.SendmsgN(fd, w.data, unix.UnixRights(w.fds...), nil, 0)
		for errors.Is(err, unix.EINTR) {
			n, err = unix.SendmsgN(fd, w.data, unix.UnixRights(w.fds...), nil, 0)
		}
		w.data = w.data[max(n, 0):]
		return err
	}); err != nil {
		return err
	}
	if len(w.data) == 0 {
		return nil
	}
	_, err := e.Write(w.data)
	return err
}

func (e *end) shutDown(how int) error {
	return e.with(func(fd int) error { return unix.Shutdown(fd, how) })
}

// close first ends the reads and writes that are under way.
func (e *end) close() {
	_ = e.shutDown(unix.SHUT_RDWR) // it may have ended already
	if e.arrivals != nil {
		e.arrivals.Close()
	}
	_ = e.Close()
}
