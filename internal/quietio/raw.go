//go:build linux && (amd64 || arm64)

package quietio

import (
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
	return result(unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data))))
}

func write(fd uintptr, data []byte) (int, error) {
	return result(unix.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data))))
}

func receive(fd uintptr, data, control []byte) (n, controlBytes int, err error) {
	vector := unix.Iovec{Base: &data[0], Len: uint64(len(data))}
	message := unix.Msghdr{Iov: &vector, Iovlen: 1, Control: &control[0], Controllen: uint64(len(control))}
	n, err = result(unix.RawSyscall(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&message)), unix.MSG_CMSG_CLOEXEC))
	return n, int(message.Controllen), err
}
