//go:build !linux || !(amd64 || arm64)

package quietio

import (
	"syscall"

	"golang.org/x/sys/unix"
)

func read(fd uintptr, data []byte) (int, error) { return unix.Read(int(fd), data) }

func write(fd uintptr, data []byte) (int, error) { return unix.Write(int(fd), data) }

func receive(fd uintptr, data, control []byte) (n, controlBytes int, err error) {
	syscall.ForkLock.RLock() // so that no child inherits a descriptor before it is marked
	defer syscall.ForkLock.RUnlock()
	if n, controlBytes, _, _, err = unix.Recvmsg(int(fd), data, control, 0); err != nil {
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
