package socket

import (
	"errors"
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// writeWhatFits never waits. An error comes again when the rest is written.
func writeWhatFits(raw syscall.RawConn, data []byte) (written int) {
	_ = raw.Write(func(fd uintptr) bool {
		written, _ = syscall.Write(int(fd), data)
		return true
	})
	return max(written, 0)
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
