package main

import (
	"context"
	"math"

	"github.com/callboard/callboard/actor"
)

// Gauge reports what differs from replica to replica.
//
//callboard:actor
type Gauge struct{}

// Measure records 1 + 2·replica for each row. Replica 0 has a metric of its own, and replica 1 a NaN.
func (*Gauge) Measure(ctx context.Context, in Prompts) error {
	replica, metrics := actor.CurrentProcess(ctx).Replica, actor.Metrics(ctx)
	metrics.Mean("level", float64(1+2*replica), float64(len(in.Prompt)))
	metrics.Mean("broken", []float64{0, math.NaN()}[replica%2], 1)
	if replica == 0 {
		metrics.Sum("lonely", 1)
	}
	return nil
}

// Ports is one leased port for each row.
type Ports struct{ Port []int }

// Lease leaves the ports unbound, so only the lease keeps them from being given again.
func (*Gauge) Lease(ctx context.Context, in Prompts) (out Ports, err error) {
	out.Port = make([]int, len(in.Prompt))
	for row := range out.Port {
		if out.Port[row], err = actor.LeasePort(ctx); err != nil {
			return Ports{}, err
		}
	}
	return out, nil
}
