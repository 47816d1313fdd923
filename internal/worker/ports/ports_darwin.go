package ports

import (
	"errors"
	"io"
	"net"
	"syscall"
)

func ephemeralRange() (span, error) {
	first, err := syscall.SysctlUint32("net.inet.ip.portrange.first")
	last, lastErr := syscall.SysctlUint32("net.inet.ip.portrange.last")
	return span{int(min(first, last)), int(max(first, last))}, errors.Join(err, lastErr)
}

// claim takes the UDP port of the same number.
func claim(port int) (io.Closer, error) {
	return net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
}

func hold() (Lease, error) { return Lease{}, errors.ErrUnsupported }
