// Package cluster is the SDK for driving a Callboard cluster from a Go program:
// spawn actors, call them, pass one call's result to the next, and ask how the
// cluster is. Package cluster/local embeds a cluster to run such a program on.
//
// Calls go straight to the workers, and large results stay there until they
// are needed. Unlike a pipeline, a driver is not restarted and its calls are
// not retried.
package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sourcegraph/conc"
	"github.com/sourcegraph/conc/pool"

	"github.com/callboard/callboard/internal/base/callctx"
	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// The reasons why a cluster cannot be used. Test for them with [errors.Is].
var (
	ErrUnreachable = headclient.ErrUnreachable
	ErrNoQuorum    = headclient.ErrNoQuorum
	ErrRefused     = transport.ErrRefused
	// ErrClosed is for calls that were cut off by [Client.Close], or made after it.
	ErrClosed = errors.New("the client is closed")
)

const keepAliveInterval = 500 * time.Millisecond

// Options says how to reach a cluster. The zero value uses CALLBOARD_HEAD and CALLBOARD_TOKEN.
type Options struct {
	// Heads are the addresses of any of the cluster's heads.
	Heads            []string
	Token, TokenFile string
	// CAFile, CertFile and KeyFile replace the token on a cluster that has its own certificates.
	CAFile, CertFile, KeyFile string
	// SharedFiles says that workers see this program and its actors' files at
	// the same paths, so that nothing need be shipped.
	SharedFiles bool
	// NetworkOnly treats a worker on this node like any other. By default calls and
	// data reach it by Unix sockets and shared memory, once TLS has admitted the client.
	NetworkOnly bool
}

// Client is a connection to a cluster. It is safe for concurrent use.
type Client struct {
	pool        *transport.Pool
	dialSession transport.Dialer
	heads       *headclient.Client
	sharedFiles bool
	networkOnly bool
	// secret is kept out of what is shipped.
	secret string
	// owner ties the groups without a name to this client.
	owner     string
	keepAlive sync.Once

	ctx     context.Context
	cancel  context.CancelFunc
	running conc.WaitGroup
	held    heldBytes

	mu       sync.Mutex
	sessions map[string]*session
	owned    map[string]bool
	// groups keeps one order of calls for all handles on a group.
	groups map[string]*spawned
}

// Connect finds the cluster's leader, waiting out an election if need be.
func Connect(ctx context.Context, options Options) (*Client, error) {
	c, err := dial(options)
	if err != nil {
		return nil, err
	}
	if err := c.heads.Find(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func dial(options Options) (*Client, error) {
	if err := wire.CheckNotAnActor(); err != nil {
		return nil, err
	}
	heads, err := headclient.Addresses(options.Heads)
	if err != nil {
		return nil, err
	}
	access := transport.Access{Token: options.Token, TokenFile: options.TokenFile, CAFile: options.CAFile, CertFile: options.CertFile, KeyFile: options.KeyFile}
	credentials, err := access.Load(false)
	if err != nil {
		return nil, err
	}
	c := newClient(heads, credentials.Dial, credentials.DialSession)
	c.sharedFiles, c.networkOnly = options.SharedFiles, options.NetworkOnly
	c.secret, err = access.Secret()
	return c, err
}

// FromActor connects an actor to its own cluster, so that it can call other
// actors. Make the client in Setup and keep it. An actor that waits for a call to itself waits for ever.
func FromActor(ctx context.Context) (*Client, error) {
	host := callctx.From(ctx).Host
	heads, err := host.Heads(ctx)
	if err != nil {
		return nil, err
	}
	return newClient(heads, host.Dial, host.DialSession), nil
}

func newClient(heads []string, dial, dialSession transport.Dialer) *Client {
	c := &Client{pool: transport.NewPool(dial), dialSession: dialSession, owner: rand.Text(), sessions: map[string]*session{}, owned: map[string]bool{}, groups: map[string]*spawned{}}
	c.heads = headclient.New(heads, c.pool)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

func (c *Client) onLeader(ctx context.Context, call func(rpc.HeadClient) error) error {
	if c.ctx.Err() != nil {
		return ErrClosed
	}
	err := c.heads.Call(ctx, headclient.Election, call)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return headclient.Plain(err)
}

// spawnBackground runs work that ends with the client, unless that is closed already.
func (c *Client) spawnBackground(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.running.Go(work)
	}
}

func (c *Client) sendKeepAlives() {
	for retry.Pause(c.ctx, keepAliveInterval) {
		ctx, cancel := context.WithTimeout(c.ctx, 2*keepAliveInterval)
		_ = c.heads.Once(ctx, func(head rpc.HeadClient) error { // the next one will do
			_, err := head.KeepAlive(ctx, &rpc.KeepAliveRequest{Owner: c.owner})
			return err
		})
		cancel()
	}
}

func (c *Client) stopRun(ctx context.Context, run string) error {
	c.mu.Lock()
	delete(c.owned, run)
	delete(c.groups, run)
	c.mu.Unlock()
	return c.onLeader(ctx, func(head rpc.HeadClient) error {
		_, err := head.Stop(ctx, &rpc.StopRequest{Run: run})
		return err
	})
}

// Close stops the groups that are tied to this client, and frees its results.
func (c *Client) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*headclient.Election)
	defer cancel()
	stops := pool.New().WithErrors()
	c.mu.Lock()
	for run := range c.owned {
		stops.Go(func() error { return c.stopRun(ctx, run) })
	}
	c.mu.Unlock()
	err := stops.Wait()

	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.running.Wait()
	c.pool.Close()
	if err != nil {
		return fmt.Errorf("stopping this driver's actors, which the cluster will do by itself: %w", err)
	}
	return nil
}
