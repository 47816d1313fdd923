// Package retry is the one retry policy for calls, shell commands and dials:
// a limit, and exponential backoff with jitter.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Policy says how often and how soon to try again.
type Policy struct {
	// Tries and Patience bound the attempts and the time over which they start. 0 is no bound.
	Tries    int
	Patience time.Duration
	// The wait starts at Delay and doubles up to MaxDelay, give or take half.
	Delay, MaxDelay time.Duration
	// Retryable tells which errors are worth another try. Nil means all.
	Retryable func(error) bool
	// OnRetry is told of each failure that another try follows.
	OnRetry func(err error, wait time.Duration)
}

// Do runs try until it succeeds, the policy gives up or ctx ends. It returns the last try's error.
func (p Policy) Do(ctx context.Context, try func() error) error {
	var last error
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		if last = try(); last != nil && p.Retryable != nil && !p.Retryable(last) {
			return struct{}{}, backoff.Permanent(last)
		}
		return struct{}{}, last
	},
		backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: p.Delay, MaxInterval: p.MaxDelay, Multiplier: 2, RandomizationFactor: 0.5}),
		backoff.WithMaxTries(uint(p.Tries)), backoff.WithMaxElapsedTime(p.Patience), backoff.WithNotify(p.OnRetry))
	return last
}

// Wait returns the pause before the n-th retry, without jitter, for callers that keep their own clock.
func (p Policy) Wait(n int) time.Duration {
	return min(p.Delay<<min(max(n-1, 0), 20), p.MaxDelay)
}

// Pause reports whether the time has passed before ctx has ended.
func Pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
