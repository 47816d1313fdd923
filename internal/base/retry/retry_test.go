package retry_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/callboard/callboard/internal/base/retry"
)

var errPassing, errLasting = errors.New("passing"), errors.New("lasting")

func TestTriesAreCountedExactly(t *testing.T) {
	for name, c := range map[string]struct {
		outcomes []error
		tries    int
		want     error
	}{
		"at once":        {[]error{nil}, 1, nil},
		"the last try":   {[]error{errPassing, errPassing, nil}, 3, nil},
		"out of tries":   {[]error{errPassing, errPassing, errPassing, nil}, 3, errPassing},
		"not worth more": {[]error{errPassing, errLasting, nil}, 2, errLasting},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries, told := 0, 0
			err := retry.Policy{
				Tries: 3, Delay: time.Second, MaxDelay: time.Minute,
				Retryable: func(err error) bool { return errors.Is(err, errPassing) }, OnRetry: func(error, time.Duration) { told++ },
			}.Do(t.Context(), func() error {
				tries++
				return c.outcomes[tries-1]
			})
			if !errors.Is(err, c.want) || tries != c.tries || told != tries-1 {
				t.Errorf("%s: %v after %d tries and %d callbacks", name, err, tries, told)
			}
		})
	}
}

func TestWaitsGrowWithJitterAndEndWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waits []time.Duration
		policy := retry.Policy{Delay: time.Second, MaxDelay: 8 * time.Second, OnRetry: func(_ error, wait time.Duration) { waits = append(waits, wait) }}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		began := time.Now()
		if err := policy.Do(ctx, func() error { return errPassing }); !errors.Is(err, errPassing) || time.Since(began) != time.Minute {
			t.Errorf("%v after %s", err, time.Since(began))
		}
		for i, wait := range waits {
			if middle := policy.Wait(i + 1); wait < middle/2 || wait > middle*3/2+1 {
				t.Errorf("wait %d is %s, and should be about %s", i+1, wait, middle)
			}
		}
		if capped := waits[3:]; slices.Min(capped) == slices.Max(capped) {
			t.Errorf("there is no jitter in %v", waits)
		}
	})
}
