package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/quietio"
)

// Port is a listening port. A connection reaches its listeners only after the
// peer has proved that it belongs to the cluster, and has named a compatible release.
type Port struct {
	tcp      net.Listener
	config   *tls.Config
	build    wire.Build
	children map[string]*childListener
	ctx      context.Context
	cancel   context.CancelFunc
	running  conc.WaitGroup
}

// Listen opens a port for gRPC, and for raft if asked, or else for sessions and bulk transfers.
func Listen(address string, credentials *Credentials, raft bool) (*Port, error) {
	ctx, cancel := context.WithCancel(context.Background())
	tcp, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		cancel()
		return nil, err
	}
	p := &Port{tcp: tcp, build: credentials.Build, children: map[string]*childListener{}, ctx: ctx, cancel: cancel}
	p.config = &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{credentials.certificate},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: credentials.authority,
		NextProtos: []string{grpcProtocol}, SessionTicketsDisabled: true,
	}
	if raft {
		p.config.NextProtos = append(p.config.NextProtos, raftProtocol)
	} else {
		p.config.NextProtos = append(p.config.NextProtos, bulkProtocol, sessionProtocol)
	}
	for _, protocol := range p.config.NextProtos {
		p.children[protocol] = &childListener{addr: tcp.Addr(), conns: make(chan net.Conn), closed: make(chan struct{})}
	}
	p.config.NextProtos, p.children[stockProtocol] = append(p.config.NextProtos, stockProtocol), p.children[grpcProtocol]
	p.running.Go(p.accept)
	return p, nil
}

// Addr returns the address that the port is bound to.
func (p *Port) Addr() *net.TCPAddr { return p.tcp.Addr().(*net.TCPAddr) }

// GRPC returns the listener for gRPC connections.
func (p *Port) GRPC() net.Listener { return p.children[grpcProtocol] }

// Raft returns the listener for raft connections.
func (p *Port) Raft() net.Listener { return p.children[raftProtocol] }

// Bulk returns the listener for large transfers.
func (p *Port) Bulk() net.Listener { return p.children[bulkProtocol] }

// Sessions returns the listener for sessions.
func (p *Port) Sessions() net.Listener { return p.children[sessionProtocol] }

// Close stops listening. Connections that were handed out stay open.
func (p *Port) Close() {
	p.cancel()
	_ = p.tcp.Close()
	for _, child := range p.children {
		_ = child.Close()
	}
	p.running.Wait()
}

func (p *Port) accept() {
	for {
		conn, err := p.tcp.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(50 * time.Millisecond) // out of descriptors, most likely
		default:
			p.running.Go(func() { p.admit(tls.Server(quietio.Wrap(conn.(*net.TCPConn)), p.config)) })
		}
	}
}

func (p *Port) admit(conn *tls.Conn) {
	ctx, cancel := context.WithTimeout(p.ctx, handshakeTimeout)
	defer cancel()
	if conn.HandshakeContext(ctx) == nil {
		protocol := conn.ConnectionState().NegotiatedProtocol
		if child := p.children[protocol]; child != nil && (protocol == stockProtocol || greet(ctx, conn, p.build) == nil) {
			select {
			case child.conns <- conn:
				return
			case <-child.closed:
			}
		}
	}
	_ = conn.Close()
}

type childListener struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *childListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *childListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *childListener) Addr() net.Addr { return l.addr }
