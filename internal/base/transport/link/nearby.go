package link

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net"
	"time"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/base/wire/socket"
)

// A driver on a worker's node may have its session on a Unix socket. That has no TLS, so each end
// makes sure that the other runs as the same user, and the worker that it knows a secret sent over TLS.

// greetingPatience is how long a connection has to show its invitation.
const greetingPatience = 5 * time.Second

// Invite offers a socket by way of send, and returns the connection of whoever was sent the invitation.
func Invite(ctx context.Context, send func(*rpc.Invitation) error) (*socket.Conn, error) {
	invitation := &rpc.Invitation{Socket: "@callboard-" + rand.Text(), Secret: rand.Text()}
	listener, err := listenAbstract(invitation.Socket)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	if err := send(invitation); err != nil {
		return nil, err
	}
	for {
		peer, err := listener.AcceptUnix()
		if err != nil {
			return nil, err
		}
		conn, err := greet(ctx, peer, func(conn *socket.Conn) error {
			var shown rpc.Invitation
			if err := conn.Receive(&shown); err != nil || subtle.ConstantTimeCompare([]byte(shown.Secret), []byte(invitation.Secret)) != 1 {
				return errors.New("the invitation is wrong")
			}
			return conn.Send(invitation)
		})
		if err == nil {
			return conn, nil
		}
	}
}

// Accept takes an invitation up. It fails on another node, and for another user.
func Accept(ctx context.Context, invitation *rpc.Invitation) (*socket.Conn, error) {
	peer, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: invitation.Socket})
	if err != nil {
		return nil, err
	}
	return greet(ctx, peer, func(conn *socket.Conn) error {
		return errors.Join(conn.Send(invitation), conn.Receive(&rpc.Invitation{}))
	})
}

func greet(ctx context.Context, peer *net.UnixConn, exchange func(*socket.Conn) error) (*socket.Conn, error) {
	if err := checkSameUser(peer); err != nil {
		return nil, errors.Join(err, peer.Close())
	}
	ctx, cancel := context.WithTimeout(ctx, greetingPatience)
	defer cancel()
	conn, err := socket.Adopt(peer)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, conn.Close)
	if err := exchange(conn); !stop() || err != nil {
		conn.Close()
		return nil, errors.Join(err, ctx.Err())
	}
	return conn, nil
}
