package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/callboard/callboard/internal/base/wire/quietio"
)

// The protocols that share a port, by their TLS (ALPN) names.
const (
	grpcProtocol    = "callboard-grpc"
	raftProtocol    = "callboard-raft"
	bulkProtocol    = "callboard-bulk"
	sessionProtocol = "callboard-session"
	// stockProtocol is gRPC without a greeting, for tools such as health checkers.
	stockProtocol = "h2"
)

const handshakeTimeout = 10 * time.Second

// ErrRefused means that a peer answered, but belongs to another token or authority, or to an incompatible release.
var ErrRefused = errors.New("the token or certificate does not match")

// Dialer opens an authenticated connection.
type Dialer func(ctx context.Context, address string) (net.Conn, error)

// Dial is a [Dialer] for gRPC.
func (c *Credentials) Dial(ctx context.Context, address string) (net.Conn, error) {
	return c.dial(ctx, address, grpcProtocol)
}

// DialRaft opens an authenticated connection for raft.
func (c *Credentials) DialRaft(ctx context.Context, address string) (net.Conn, error) {
	return c.dial(ctx, address, raftProtocol)
}

// DialBulk opens an authenticated connection for large transfers.
func (c *Credentials) DialBulk(ctx context.Context, address string) (net.Conn, error) {
	return c.dial(ctx, address, bulkProtocol)
}

// DialSession opens an authenticated connection for a session with a worker.
func (c *Credentials) DialSession(ctx context.Context, address string) (net.Conn, error) {
	return c.dial(ctx, address, sessionProtocol)
}

func (c *Credentials) dial(ctx context.Context, address, protocol string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	host, _, _ := net.SplitHostPort(address) // it has just been dialled
	conn := tls.Client(quietio.Wrap(tcp.(*net.TCPConn)), &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{c.certificate}, RootCAs: c.authority,
		ServerName: cmp.Or(c.serverName, host), NextProtos: []string{protocol},
	})
	// TLS 1.3 tells a client that it was refused only when it reads, as the greeting does.
	if err = conn.HandshakeContext(ctx); err == nil {
		err = greet(ctx, conn, c.Build)
	}
	if err != nil {
		_ = tcp.Close()
		return nil, classify(err)
	}
	return conn, nil
}

func classify(err error) error {
	if _, stranger := errors.AsType[x509.UnknownAuthorityError](err); stranger {
		return ErrRefused // what x509 says of it would only confuse
	}
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
	operation, _ := errors.AsType[*net.OpError](err)
	if distrusted || operation != nil && operation.Op == "remote error" {
		return fmt.Errorf("%w (%w)", ErrRefused, err)
	}
	return err
}
