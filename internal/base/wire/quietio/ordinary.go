//go:build !linux || !(amd64 || arm64)

package quietio

import (
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// Wrap leaves the connection as it is.
func Wrap(tcp *net.TCPConn) net.Conn { return tcp }

// SendWhatFits leaves all to an ordinary write.
func SendWhatFits(syscall.RawConn, []byte) int { return 0 }

// ReadOrYield leaves all to an ordinary read.
func ReadOrYield(syscall.RawConn, []byte) int { return 0 }

// Arrivals reads a Unix socket, and waits for it in the kernel.
type Arrivals struct{ socket syscall.RawConn }

// Watch begins to watch a socket, which it does not take over.
func Watch(socket syscall.RawConn) (*Arrivals, error) { return &Arrivals{socket}, nil }

// Receive waits for data, and also returns the length of the control messages. One goroutine may call it.
func (a *Arrivals) Receive(data, control []byte) (n, controlBytes int, err error) {
	closed := a.socket.Control(func(fd uintptr) {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			if _, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1); err == nil {
				n, controlBytes, err = receive(int(fd), data, control)
			}
		}
	})
	return n, controlBytes, errors.Join(closed, err)
}

// Close does nothing: it is shutting the socket down that ends a Receive.
func (*Arrivals) Close() {}

func receive(fd int, data, control []byte) (n, controlBytes int, err error) {
	syscall.ForkLock.RLock() // so that no child inherits a descriptor before it is marked
	defer syscall.ForkLock.RUnlock()
	if n, controlBytes, _, _, err = unix.Recvmsg(fd, data, control, 0); err != nil {
		return 0, 0, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlBytes])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // other kinds of control message carry none
		for _, fd := range fds {
			unix.CloseOnExec(fd)
		}
	}
	return n, controlBytes, err
}
