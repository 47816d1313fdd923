package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

const (
	heartbeatTimeout = time.Second
	// searchInterval is the pause between heartbeats that reach no leader.
	searchInterval = 100 * time.Millisecond
)

// heartbeat keeps the worker registered. Without a leader its actors stay up and it keeps looking.
func (w *Worker) heartbeat(ctx context.Context) {
	var cluster string
	joined, warned := false, codes.OK
	for {
		wait := searchInterval
		response, err := w.beat(ctx, cluster)
		switch {
		case ctx.Err() != nil:
			return
		case errors.As(err, new(transport.IncompatibleError)), cluster == "" && errors.Is(err, transport.ErrRefused):
			w.failed <- fmt.Errorf("cannot join the cluster: %w", err)
			return
		case err != nil:
			if code := status.Code(err); code != warned {
				w.log.Warn("out of touch with the cluster, and trying on", zap.Error(headclient.Plain(err)))
				warned = code
			}
			joined = false
		case response.Reset_:
			w.log.Warn("the cluster has written this worker off, so it stops its actors and joins anew")
			w.life.Load().end()
			w.life.Store(newLife(w))
			cluster, joined, wait = response.Cluster, false, 0
		default:
			if !joined {
				w.log.Info("joined the cluster")
				w.health.SetServingStatus("", grpc_health_v1.HealthCheckResponse_SERVING)
			}
			cluster, joined, warned, wait = response.Cluster, true, codes.OK, time.Duration(response.IntervalMs)*time.Millisecond
			w.heads.Learn(response.Heads)
			for _, id := range response.EndedRuns {
				w.life.Load().endRun(id)
			}
		}
		w.totals.joined.Store(joined)
		if !retry.Pause(ctx, wait) {
			return
		}
	}
}

func (w *Worker) beat(ctx context.Context, cluster string) (response *rpc.HeartbeatResponse, err error) {
	life := w.life.Load()
	report := &rpc.HeartbeatRequest{
		Address: w.address, Incarnation: life.incarnation, Cluster: cluster, Release: w.config.Credentials.Build.Release,
		Labels: w.config.Labels, Cpus: w.config.CPUs, Memory: w.config.Memory, Runs: life.runIDs(),
	}
	w.gpus.report(report)
	report.StoreUsed, report.StoreSize = life.store.Usage()
	err = w.heads.Once(ctx, func(head rpc.HeadClient) error {
		ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
		defer cancel()
		response, err = head.Heartbeat(ctx, report)
		return err
	})
	return response, err
}
