//go:build linux && (amd64 || arm64)

package quietio

import (
	"errors"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func result(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func read(fd uintptr, data []byte) (int, error) {
	return result(unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), unix.MSG_DONTWAIT, 0, 0))
}

func yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

func send(fd uintptr, data []byte) (int, error) {
	return result(unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0))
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
