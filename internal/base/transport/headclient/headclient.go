// Package headclient finds a cluster's leader, given any of its heads.
package headclient

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sourcegraph/conc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// HeadsEnv is the environment variable that lists a cluster's heads.
const HeadsEnv = "CALLBOARD_HEAD"

// The ways of not finding a leader, beside [transport.ErrRefused].
var (
	ErrUnreachable = errors.New("no head answers")
	ErrNoQuorum    = errors.New("the heads have no leader")
)

// Election is patience enough for the heads to replace a leader.
const Election = 10 * time.Second

const (
	probeTimeout = time.Second
	// reprobeAfter cuts a round short once a head has answered, so that a frozen one holds nobody up.
	reprobeAfter = 150 * time.Millisecond
)

// Client talks to whichever head leads.
type Client struct {
	pool *transport.Pool

	mu       sync.Mutex
	given    []string
	learned  []string
	answered []string
	leader   string
}

// New returns a client that starts from these heads and learns of the others.
func New(heads []string, pool *transport.Pool) *Client { return &Client{pool: pool, given: heads} }

// Heads returns the heads as the cluster last named them, and those that answered the last search.
func (c *Client) Heads() (known, answered []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.learned) == 0 {
		return c.given, c.answered
	}
	return c.learned, c.answered
}

// Learn replaces the heads that the cluster has named.
func (c *Client) Learn(heads []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(heads) > 0 {
		c.learned = heads
	}
}

// Call runs call on the leader. If there is none or it goes away, Call tries
// again for as long as patience allows (0 is for ever), so call must be safe to repeat.
func (c *Client) Call(ctx context.Context, patience time.Duration, call func(rpc.HeadClient) error) error {
	// A long call that loses its leader gets the whole of patience to find the next.
	var searchingSince time.Time
	policy := retry.Policy{Delay: 20 * time.Millisecond, MaxDelay: 150 * time.Millisecond, Retryable: func(err error) bool {
		return IsTransient(err) && (patience == 0 || time.Since(searchingSince) < patience)
	}}
	return policy.Do(ctx, func() error {
		began := time.Now()
		err := c.Once(ctx, call)
		if searchingSince.IsZero() {
			searchingSince = began
		}
		if time.Since(began) > 2*probeTimeout {
			searchingSince = time.Now()
		}
		return err
	})
}

// Find looks for the leader for a little longer than an election takes.
func (c *Client) Find(ctx context.Context) error {
	return c.Call(ctx, 3*time.Second, func(rpc.HeadClient) error { return nil })
}

// Once runs call on the leader at most once.
func (c *Client) Once(ctx context.Context, call func(rpc.HeadClient) error) error {
	leader, err := c.findLeader(ctx)
	if err != nil {
		return err
	}
	err = call(rpc.NewHeadClient(c.pool.Conn(leader)))
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded {
		c.mu.Lock()
		c.leader = ""
		c.mu.Unlock()
		return fmt.Errorf("%w: lost the leader at %s: %s", ErrUnreachable, leader, status.Convert(err).Message())
	}
	return err
}

// IsTransient reports whether err may pass once the heads have a leader again.
func IsTransient(err error) bool {
	return errors.Is(err, ErrUnreachable) || errors.Is(err, ErrNoQuorum)
}

func (c *Client) findLeader(ctx context.Context) (string, error) {
	for {
		c.mu.Lock()
		leader, heads := c.leader, c.candidates()
		c.mu.Unlock()
		if leader != "" {
			return leader, nil
		}
		leader, answered := c.probe(ctx, heads)
		c.mu.Lock()
		c.leader, c.answered = leader, answered
		learnedMore := len(c.candidates()) > len(heads)
		c.mu.Unlock()
		switch {
		case leader != "":
			return leader, nil
		case !learnedMore:
			return "", c.whyNoLeader(heads, answered)
		}
	}
}

func (c *Client) candidates() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.given, c.learned))))
}

func (c *Client) probe(ctx context.Context, heads []string) (leader string, answered []string) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var mu sync.Mutex
	var probes conc.WaitGroup
	for _, head := range heads {
		probes.Go(func() {
			answer, err := rpc.NewHeadClient(c.pool.Conn(head)).Leader(ctx, &rpc.LeaderRequest{})
			if err != nil {
				return
			}
			c.Learn(answer.Heads)
			mu.Lock()
			defer mu.Unlock()
			answered = append(answered, head)
			if answer.Leading {
				leader = head
				cancel()
			} else {
				time.AfterFunc(reprobeAfter, cancel)
			}
		})
	}
	probes.Wait()
	return leader, answered
}

func (c *Client) whyNoLeader(heads, answered []string) error {
	if len(answered) > 0 {
		known, _ := c.Heads()
		err := fmt.Errorf("%w: of %s, only %s answered", ErrNoQuorum, strings.Join(known, ", "), strings.Join(answered, ", "))
		for _, head := range heads {
			if refusal := c.pool.DialError(head); errors.Is(refusal, transport.ErrRefused) {
				err = fmt.Errorf("%w; the head at %s refused the connection: %s", err, head, refusal.Error())
			}
		}
		return err
	}
	var reasons []string
	for _, head := range heads {
		switch err := c.pool.DialError(head); {
		case errors.Is(err, transport.ErrRefused):
			return fmt.Errorf("the head at %s refused the connection: %w", head, err)
		case err != nil:
			reasons = append(reasons, err.Error())
		default:
			reasons = append(reasons, head+" is silent")
		}
	}
	return fmt.Errorf("%w: %s", ErrUnreachable, strings.Join(reasons, "; "))
}
