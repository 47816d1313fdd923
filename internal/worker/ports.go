package worker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
)

// ports leases TCP ports, so that processes that start together never pick the same one.
type ports struct {
	mu     sync.Mutex
	leased map[int]bool
}

func (p *ports) lease() (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leased == nil {
		p.leased = make(map[int]bool)
	}
	const tries = 100
	for range tries {
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", ":0")
		if err != nil {
			return 0, fmt.Errorf("leasing a port: %w", err)
		}
		port := listener.Addr().(*net.TCPAddr).Port
		if listener.Close() == nil && !p.leased[port] {
			p.leased[port] = true
			return port, nil
		}
	}
	return 0, errors.New("leasing a port: every free one is leased; widen net.ipv4.ip_local_port_range")
}

func (p *ports) release(port int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.leased, port)
}
