// Bench runs Ray, Callboard and the raw limit in turn on the same work. Use
// `make bench`, which builds the head, the worker and the peer beside it.
// docs/performance.md has the method.
package main

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/callboard/callboard/actor"
)

//go:embed python/*.py
var pythonSource embed.FS

// bench is what all cases share.
type bench struct {
	// programs holds head, worker and peer, and scratch is removed at the end.
	programs, scratch string
	// python runs Python actors, and Ray too unless withoutRay is set.
	python     string
	withoutRay bool
	// remoteDriver keeps the driver off the paths that only one on its worker's node has.
	remoteDriver bool
}

func main() {
	actor.MainIfRequested()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	var b bench
	names := flag.String("cases", "", "the cases to run, as patterns with commas between (default all)")
	out := flag.String("out", "bench/out", "the `folder` for results.json and table.md")
	tiny := flag.Bool("tiny", false, "run each case once at a tiny size, to see that it works")
	answer := flag.Bool("first-answer", false, "be the program that cold_start times")
	flag.StringVar(&b.python, "python", cmp.Or(os.Getenv("CALLBOARD_PYTHON"), "python3"), "an `interpreter` that has bench/requirements.txt")
	flag.BoolVar(&b.withoutRay, "without-ray", false, "leave Ray out")
	flag.BoolVar(&b.remoteDriver, "remote-driver", false, "drive Callboard over TLS alone, as from another node")
	flag.Parse()
	if *answer {
		return firstAnswer(ctx)
	}
	cases, err := choose(*names)
	if err != nil {
		return err
	}
	if err := b.prepare(ctx); err != nil {
		return errors.Join(err, os.RemoveAll(b.scratch))
	}
	defer os.RemoveAll(b.scratch)

	var results []result
	for _, c := range cases {
		began := time.Now()
		r, err := b.measure(ctx, c, *tiny)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		results = append(results, r)
		fmt.Fprintf(os.Stderr, "%s: %s %s (%.0f s)\n", c.name, threeDigits(r.Callboard), r.Unit, time.Since(began).Seconds())
	}
	return report(results, *out)
}

func (b *bench) prepare(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	b.programs = filepath.Dir(self)
	if b.scratch, err = os.MkdirTemp("", "bench"); err != nil {
		return err
	}
	if err := os.CopyFS(b.scratch, pythonSource); err != nil || b.withoutRay {
		return err
	}
	return checkIsolation(ctx)
}

// measure lets the contenders take turns, since a virtual machine's speed drifts from one ten seconds to the next.
func (b *bench) measure(ctx context.Context, c benchCase, tiny bool) (result, error) {
	settings := c.settings.complete(tiny)
	var callboard, ray, limit []float64
	for range settings.turns {
		if !b.withoutRay {
			samples, err := b.runRay(ctx, c.ray, settings)
			if err != nil {
				return result{}, fmt.Errorf("on Ray: %w", err)
			}
			ray = append(ray, samples...)
		}
		samples, err := c.callboard(b, ctx, settings)
		if err != nil {
			return result{}, fmt.Errorf("on Callboard: %w", err)
		}
		callboard = append(callboard, samples...)
		if samples, err = c.limit(b, ctx, settings); err != nil {
			return result{}, fmt.Errorf("at the raw limit: %w", err)
		}
		limit = append(limit, samples...)
		debug.FreeOSMemory() // the limits take up to 3 GiB
	}
	return newResult(c, callboard, ray, limit), nil
}
