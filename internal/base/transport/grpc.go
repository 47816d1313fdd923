package transport

import (
	"context"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

const (
	maxMessageBytes = 256 << 20
	// windowBytes is as far as gRPC would grow its windows. Fixing them stops the ping that it sends for each message received.
	windowBytes = 16 << 20
	// A connection to a frozen peer breaks after pingEvery plus pingTimeout.
	pingEvery   = 10 * time.Second
	pingTimeout = 10 * time.Second
)

// NewServer returns a gRPC server for [Port.GRPC], which has done the TLS already.
func NewServer(options ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(options,
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.StaticStreamWindowSize(windowBytes), grpc.StaticConnWindowSize(windowBytes),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingEvery, Timeout: pingTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingEvery / 2, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
	)...)
}

// Pool keeps one gRPC connection for each address.
type Pool struct {
	dial Dialer

	mu         sync.Mutex
	conns      map[string]*grpc.ClientConn
	dialErrors map[string]error
	closed     bool
}

// NewPool returns a pool whose connections are opened by dial.
func NewPool(dial Dialer) *Pool {
	return &Pool{dial: dial, conns: map[string]*grpc.ClientConn{}, dialErrors: map[string]error{}}
}

// Conn returns the connection to address, which is opened on first use.
func (p *Pool) Conn(address string) grpc.ClientConnInterface {
	p.mu.Lock()
	defer p.mu.Unlock()
	if conn := p.conns[address]; conn != nil {
		return conn
	}
	// The target is constant so that no address can fail to parse, or reach DNS or a proxy through gRPC.
	conn, err := grpc.NewClient("passthrough:///callboard",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := p.dial(ctx, address)
			p.mu.Lock()
			defer p.mu.Unlock()
			p.dialErrors[address] = err
			return conn, err
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // the dialer does the TLS
		grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(windowBytes), grpc.WithStaticConnWindowSize(windowBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingEvery, Timeout: pingTimeout}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: handshakeTimeout,
		}),
	)
	if err != nil {
		panic(err) // only the constant options above could be at fault
	}
	if p.closed {
		_ = conn.Close()
	} else {
		p.conns[address] = conn
	}
	return conn
}

// DialError returns how the last attempt to connect to address failed, or nil.
// gRPC itself reports that only as text.
func (p *Pool) DialError(address string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dialErrors[address]
}

// Drop fails every call in flight to address. The next one connects anew.
func (p *Pool) Drop(address string) {
	p.mu.Lock()
	conn := p.conns[address]
	delete(p.conns, address)
	p.mu.Unlock()
	if conn != nil {
		_ = conn.Close()
	}
}

// Close closes all connections for good.
func (p *Pool) Close() {
	p.mu.Lock()
	conns := p.conns
	p.conns, p.closed = nil, true
	p.mu.Unlock()
	for _, conn := range conns {
		_ = conn.Close()
	}
}
