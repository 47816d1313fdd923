// Package socket carries length-prefixed protobuf messages, and file
// descriptors beside them, over a Unix stream socket.
package socket

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
)

const (
	maxMessageBytes = 256 << 20
	// maxFilesPerWrite stays under the kernel's limit for one message.
	maxFilesPerWrite = 128
	bufferBytes      = 64 << 10
)

// Conn is one end of the socket. Any goroutine may send, and one may receive.
type Conn struct {
	socket *net.UnixConn
	reader *bufio.Reader
	in     fileReader

	mu      sync.Mutex
	wake    sync.Cond
	queued  []write
	closed  bool
	stopped chan struct{}
}

// write is whole messages, and the descriptors that they speak of.
type write struct {
	data []byte
	fds  []int
}

// Pair returns the two ends of a new socket. Children inherit neither by accident.
func Pair() (ours *net.UnixConn, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(fds[0])
		unix.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, fmt.Errorf("making a socket pair: %w", err)
	}
	theirs = os.NewFile(uintptr(fds[1]), "socket")
	if ours, err = FromFile(os.NewFile(uintptr(fds[0]), "socket")); err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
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

// New starts carrying messages over socket.
func New(socket *net.UnixConn) *Conn {
	c := &Conn{socket: socket, stopped: make(chan struct{})}
	c.in = fileReader{socket: socket, control: make([]byte, unix.CmsgSpace(4*maxFilesPerWrite))}
	c.reader = bufio.NewReaderSize(&c.in, bufferBytes)
	c.wake.L = &c.mu
	go c.writeQueued()
	return c
}

// Send queues a message. It never blocks, so a stopped peer holds nobody up;
// callers bound what they have in flight. A broken socket shows in Receive.
func (c *Conn) Send(message proto.Message) error { return c.send(message, nil) }

// SendFile is Send with a copy of file's descriptor, for the peer's TakeFile.
func (c *Conn) SendFile(message proto.Message, file *os.File) error {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("passing a file descriptor: %w", err)
	}
	if err = c.send(message, []int{fd}); err != nil {
		closeAll([]int{fd})
	}
	return err
}

func (c *Conn) send(message proto.Message, fds []int) error {
	size := proto.Size(message)
	if size > maxMessageBytes {
		return fmt.Errorf("a message of %d bytes is over the limit of %d; send large data as a batch", size, maxMessageBytes)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	if n := len(c.queued); n == 0 || len(c.queued[n-1].fds)+len(fds) > maxFilesPerWrite {
		c.queued = append(c.queued, write{})
	}
	last := &c.queued[len(c.queued)-1]
	data := binary.LittleEndian.AppendUint32(slices.Grow(last.data, 4+size), uint32(size))
	data, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(data, message)
	if err != nil {
		return err
	}
	last.data, last.fds = data, append(last.fds, fds...)
	c.wake.Signal()
	return nil
}

// writeQueued sends at once all that was queued during the previous write.
func (c *Conn) writeQueued() {
	defer close(c.stopped)
	for {
		c.mu.Lock()
		for len(c.queued) == 0 && !c.closed {
			c.wake.Wait()
		}
		writes := c.queued
		c.queued = nil
		c.mu.Unlock()
		if len(writes) == 0 {
			return
		}
		for _, w := range writes {
			if err := c.write(w); err != nil {
				_ = c.socket.CloseWrite() // a message is missing, so the peer must not read on
			}
			closeAll(w.fds)
		}
	}
}

func (c *Conn) write(w write) error {
	if len(w.fds) > 0 {
		n, _, err := c.socket.WriteMsgUnix(w.data, unix.UnixRights(w.fds...), nil)
		if err != nil || n == len(w.data) {
			return err
		}
		w.data = w.data[n:]
	}
	_, err := c.socket.Write(w.data)
	return err
}

// Receive reads the next message. It returns io.EOF once the peer has closed.
func (c *Conn) Receive(message proto.Message) error {
	var prefix [4]byte
	if _, err := io.ReadFull(c.reader, prefix[:]); err != nil {
		return err
	}
	size := int(binary.LittleEndian.Uint32(prefix[:]))
	if size > maxMessageBytes {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", size, maxMessageBytes)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(c.reader, data); err != nil {
		return err
	}
	return proto.Unmarshal(data, message)
}

// TakeFile returns the file that came with the message just received.
func (c *Conn) TakeFile() (*os.File, error) {
	if len(c.in.fds) == 0 {
		return nil, errors.New("a file descriptor did not arrive; raise the limit on open files (ulimit -n)")
	}
	fd := c.in.fds[0]
	c.in.fds = c.in.fds[1:]
	return os.NewFile(uintptr(fd), "passed"), nil
}

// Close drops what is still queued and closes the socket.
func (c *Conn) Close() {
	c.mu.Lock()
	c.closed = true
	c.wake.Signal()
	c.mu.Unlock()
	_ = c.socket.Close()
	<-c.stopped
}

// fileReader reads the socket and sets aside the descriptors that arrive.
type fileReader struct {
	socket  *net.UnixConn
	control []byte
	fds     []int
}

func (r *fileReader) Read(data []byte) (int, error) {
	n, controlBytes, _, _, err := r.socket.ReadMsgUnix(data, r.control)
	if errors.Is(err, io.EOF) || err == nil && n == 0 {
		return 0, io.EOF
	} else if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(r.control[:controlBytes])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // other kinds of control message carry none
		r.fds = append(r.fds, fds...)
	}
	return n, err
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
