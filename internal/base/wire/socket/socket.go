// Package socket carries messages, and file descriptors beside them, over a Unix stream socket.
package socket

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/callboard/callboard/internal/base/wire"
)

const (
	// maxFilesPerWrite stays under the kernel's limit for one message.
	maxFilesPerWrite = 128
	bufferBytes      = 64 << 10
)

// Conn is one end of the socket. Any goroutine may send, and one may receive.
type Conn struct {
	end    *end
	reader *bufio.Reader

	mu     sync.Mutex
	wake   sync.Cond
	queued []write
	// writing is set while the writer has messages in hand, and spare is a buffer that has been written.
	writing bool
	spare   []byte
	closed  bool
	stopped chan struct{}
}

// write is whole messages, and the descriptors that they speak of.
type write struct {
	data []byte
	fds  []int
}

// FilePair returns the two ends of a new socket. Children inherit neither by accident.
func FilePair() (one, other *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("making a socket pair: %w", err)
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

// Pair is [FilePair] with one end for this process to use.
func Pair() (ours *net.UnixConn, theirs *os.File, err error) {
	file, theirs, err := FilePair()
	if err != nil {
		return nil, nil, err
	}
	if ours, err = FromFile(file); err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// Cut closes one of a [FilePair], and ends the socket for all others who have it open.
func Cut(end *os.File) {
	_ = unix.Shutdown(int(end.Fd()), unix.SHUT_RDWR) // it may have ended already
	_ = end.Close()
}

// FromFile takes over a file that is a Unix socket.
func FromFile(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("the file is not a Unix socket"), conn.Close())
	}
	return socket, nil
}

// New takes over a file that is a Unix socket in blocking mode, and starts carrying messages over it.
func New(file *os.File) (*Conn, error) {
	end := newEnd(file)
	if err := end.waitInPoller(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return newConn(end), nil
}

// Adopt is [New] for a connection, which it closes.
func Adopt(conn *net.UnixConn) (*Conn, error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var own int
	if closed := raw.Control(func(fd uintptr) { own, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil || err != nil {
		return nil, errors.Join(closed, err)
	}
	if err := unix.SetNonblock(own, false); err != nil {
		return nil, errors.Join(err, unix.Close(own))
	}
	return New(os.NewFile(uintptr(own), "socket"))
}

func newConn(end *end) *Conn {
	c := &Conn{end: end, reader: bufio.NewReaderSize(end, bufferBytes), stopped: make(chan struct{})}
	c.wake.L = &c.mu
	go c.writeQueued()
	return c
}

// Send queues a message, to go in one write with those that follow it closely. It never blocks, so
// a stopped peer holds nobody up; callers bound what they have in flight. A broken socket shows in Receive.
func (c *Conn) Send(message wire.Message) error { return c.send(message, nil, false) }

// SendIf is Send, but if no other message is likely to follow this one, the caller makes
// the write. That saves waking the writer, which takes longer than the write itself.
func (c *Conn) SendIf(alone bool, message wire.Message) error { return c.send(message, nil, alone) }

// SendFile is Send with copies of the files' descriptors, for the peer's TakeFile.
func (c *Conn) SendFile(message wire.Message, files ...*os.File) (err error) {
	var fds []int
	defer func() {
		if err != nil {
			closeAll(fds)
		}
	}()
	for _, file := range files {
		fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("passing a file descriptor: %w", err)
		}
		fds = append(fds, fd)
	}
	return c.send(message, fds, false)
}

func (c *Conn) send(message wire.Message, fds []int, alone bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	idle := len(c.queued) == 0 && !c.writing
	if n := len(c.queued); n == 0 || len(c.queued[n-1].fds)+len(fds) > maxFilesPerWrite {
		c.queued, c.spare = append(c.queued, write{data: c.spare}), nil
	}
	last := &c.queued[len(c.queued)-1]
	data, err := wire.AppendMessage(last.data, message)
	if err != nil {
		return err
	}
	if alone && idle {
		written := c.end.writeWhatFits(data)
		if written == len(data) {
			c.queued = c.queued[:0]
			c.recycle(data)
			return nil
		}
		data = data[written:]
	}
	last.data, last.fds = data, append(last.fds, fds...)
	c.wake.Signal()
	return nil
}

func (c *Conn) recycle(written []byte) {
	if cap(written) <= bufferBytes {
		c.spare = written[:0]
	}
}

// writeQueued sends at once all that was queued during the previous write.
func (c *Conn) writeQueued() {
	defer close(c.stopped)
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		for len(c.queued) == 0 && !c.closed {
			c.wake.Wait()
		}
		writes := c.queued
		if len(writes) == 0 {
			return
		}
		c.queued, c.writing = nil, true
		c.mu.Unlock()
		for _, w := range writes {
			if err := c.end.write(w); err != nil {
				_ = c.CloseWrite() // a message is missing, so the peer must not read on
			}
			closeAll(w.fds)
		}
		c.mu.Lock()
		c.writing = false
		c.recycle(writes[0].data)
	}
}

// CloseWrite makes the peer's Receive fail, once it has had what is written so far.
func (c *Conn) CloseWrite() error { return c.end.shutDown(unix.SHUT_WR) }

// Receive reads the next message. It returns io.EOF once the peer has closed.
func (c *Conn) Receive(message wire.Message) error { return wire.ReadMessage(c.reader, message) }

// Drained reports whether all that has been read from the socket has been received.
func (c *Conn) Drained() bool { return c.reader.Buffered() == 0 }

// TakeConn is TakeFile for a socket.
func (c *Conn) TakeConn() (*Conn, error) {
	file, err := c.TakeFile()
	if err != nil {
		return nil, err
	}
	return New(file)
}

// TakeBlockingConn is TakeConn for a socket on which the time of a round trip matters. It carries
// no files. Only such a connection has [Conn.Await], which takes about this long to give up.
func (c *Conn) TakeBlockingConn(patience time.Duration) (*Conn, error) {
	file, err := c.TakeFile()
	if err != nil {
		return nil, err
	}
	end := newEnd(file)
	if err := end.waitInKernel(patience); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return newConn(end), nil
}

// Await waits a moment for a message, and reports whether Receive will now return at once.
func (c *Conn) Await() bool {
	c.end.impatient = true
	defer func() { c.end.impatient = false }()
	return wire.HasMessage(c.reader)
}

// EndReading makes Receive fail once it has returned what has arrived so far.
func (c *Conn) EndReading() { _ = c.end.shutDown(unix.SHUT_RD) }

// TakeFile returns the file that came with the message just received.
func (c *Conn) TakeFile() (*os.File, error) {
	if len(c.end.fds) == 0 {
		return nil, errors.New("a file descriptor did not arrive; raise the limit on open files (ulimit -n)")
	}
	fd := c.end.fds[0]
	c.end.fds = c.end.fds[1:]
	return os.NewFile(uintptr(fd), "passed"), nil
}

// Close drops what is still queued and closes the socket.
func (c *Conn) Close() {
	c.mu.Lock()
	c.closed = true
	c.wake.Signal()
	c.mu.Unlock()
	c.end.close()
	<-c.stopped
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
