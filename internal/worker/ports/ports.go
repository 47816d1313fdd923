// Package ports leases TCP ports that a process will bind some time later. Nothing on the machine
// gets such a port by chance meanwhile: no outgoing connection, no listener on port 0, and no other lease.
package ports

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"syscall"
)

// Lease is a port, until it is closed or this process ends.
type Lease struct {
	Port int
	io.Closer
}

// span is the ports from first to last.
type span struct{ first, last int }

// preferred leaves out the ports where most services listen, and Kubernetes' node ports, which are diverted without being bound.
var preferred = []span{{32768, 65535}, {10000, 29999}}

// New leases a port that is free now.
func New() (Lease, error) {
	ephemeral, err := ephemeralRange()
	if err != nil {
		return Lease{}, fmt.Errorf("leasing a port: reading the ephemeral range: %w", err)
	}
	return lease(preferred, ephemeral)
}

func lease(spans []span, ephemeral span) (Lease, error) {
	for _, s := range spans {
		for _, s := range []span{{max(s.first, ephemeral.last+1), s.last}, {s.first, min(s.last, ephemeral.first-1)}} {
			size, start := s.last-s.first+1, rand.IntN(1<<16)
			for i := range size {
				if l, err := try(s.first + (start+i)%size); !errors.Is(err, syscall.EADDRINUSE) {
					return l, err
				}
			}
		}
	}
	l, err := hold()
	if err != nil {
		return l, fmt.Errorf("leasing a port: none is free outside the ephemeral range, %d to %d; narrow that: %w", ephemeral.first, ephemeral.last, err)
	}
	return l, nil
}

func try(port int) (Lease, error) {
	claim, err := claim(port)
	if err != nil {
		return Lease{}, fmt.Errorf("leasing a port: %w", err)
	}
	// A child that was forked now would keep the port bound for a moment.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	probe, err := bind(port, false)
	if err != nil {
		return Lease{}, errors.Join(fmt.Errorf("leasing a port: %w", err), claim.Close())
	}
	return Lease{port, claim}, probe.Close()
}

// bind returns a socket that has a port on all addresses, and does not listen. The caller holds the fork lock.
func bind(port int, shared bool) (*os.File, error) {
	var address syscall.Sockaddr = &syscall.SockaddrInet6{Port: port}
	fd, err := syscall.Socket(syscall.AF_INET6, syscall.SOCK_STREAM, 0)
	if err == nil {
		_ = syscall.SetsockoptInt(fd, syscall.IPPROTO_IPV6, syscall.IPV6_V6ONLY, 0) // the usual default
	} else if fd, err = syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0); err == nil {
		address = &syscall.SockaddrInet4{Port: port}
	} else {
		return nil, err
	}
	syscall.CloseOnExec(fd)
	socket := os.NewFile(uintptr(fd), "port")
	if err = syscall.Bind(fd, address); err == nil && shared {
		err = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	}
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}
