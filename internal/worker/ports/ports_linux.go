package ports

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
)

func ephemeralRange() (s span, _ error) {
	text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if errors.Is(err, os.ErrNotExist) { // hidden by a sandbox
		return span{32768, 60999}, nil
	} else if err == nil {
		_, err = fmt.Sscan(string(text), &s.first, &s.last)
	}
	return s, err
}

// claim takes an abstract socket's name. Those are shared by all users of a network namespace, just as ports are.
func claim(port int) (io.Closer, error) {
	return net.ListenUnixgram("unixgram", &net.UnixAddr{Name: fmt.Sprint("@callboard-port-", port)})
}

// hold keeps an ephemeral port bound. The kernel then gives it only to a server that asks for it with SO_REUSEADDR.
func hold() (Lease, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := bind(0, true)
	if err != nil {
		return Lease{}, err
	}
	switch address, err := syscall.Getsockname(int(socket.Fd())); address := address.(type) {
	case *syscall.SockaddrInet6:
		return Lease{address.Port, socket}, nil
	case *syscall.SockaddrInet4:
		return Lease{address.Port, socket}, nil
	default:
		return Lease{}, errors.Join(err, socket.Close())
	}
}
