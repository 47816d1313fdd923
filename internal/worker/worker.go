// Package worker is the process on each node. It runs actors, keeps their
// outputs in its store, and serves both to heads, drivers and other workers.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/callboard/callboard/internal/base/bundle"
	"github.com/callboard/callboard/internal/base/exchange"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// What a worker keeps in its data folder.
const (
	bundlesDir    = "bundles"
	writtenDir    = "written"
	sdkDir        = "python"
	driverLogsDir = "logs"
	probePrefix   = "probe-"
	partialSuffix = ".partial"
)

// Config is what a worker is started with.
type Config struct {
	Heads             []string
	Listen, Advertise string
	DataDir           string
	Labels            map[string]string
	// CPUs and Memory are what the node offers, by default all that it has.
	CPUs   float64
	Memory int64
	// StoreSize is the store's budget in bytes, by default 30% of Memory.
	StoreSize    int64
	SimulateGPUs int
	// SimulatedGPUMemory is the bytes on each of those, by default an H100's.
	SimulatedGPUMemory int64
	// HarmlessXIDs cordon no GPU, besides those that never do.
	HarmlessXIDs []uint
	// DrainTimeout is how long a drain waits for drivers' calls, by default 10 minutes.
	DrainTimeout time.Duration
	// HideGPUs keeps the machine's real GPUs from the cluster.
	HideGPUs bool
	// With a Snapshot, actors work in the user's own folder, and no shipped files are unpacked.
	Snapshot bundle.Snapshot
	// While a file exists at PauseMarker, no actor's start_timeout runs.
	PauseMarker string
	// Foreground is for a worker without heads, whose actors print to this program's standard error.
	Foreground bool

	Credentials *transport.Credentials `json:"-"`
	Logger      *zap.Logger            `json:"-"`
}

// Worker is a running worker.
type Worker struct {
	rpc.UnimplementedWorkerServer

	config     Config
	address    string
	log        *zap.Logger
	dataLock   *os.File
	port       *transport.Port
	server     *grpc.Server
	health     *health.Server
	peers      *transport.Pool
	depot      link.Depot
	collector  link.Collector
	heads      *headclient.Client
	gpus       *gpus
	workspaces workspaces
	exchanges  exchange.Table
	totals     totals

	life             atomic.Pointer[life]
	stop             context.CancelFunc
	serving, beating conc.WaitGroup
	failed           chan error
	// lastCall ends when a worker that is leaving can wait no longer for drivers' calls.
	lastCall    context.Context
	endLastCall context.CancelFunc
}

// Start opens the worker's port and begins to look for the cluster.
func Start(config Config) (_ *Worker, err error) {
	w := &Worker{log: config.Logger, failed: make(chan error, 1), health: health.NewServer()}
	if config.DataDir, err = filepath.Abs(config.DataDir); err != nil {
		return nil, err
	}
	w.lastCall, w.endLastCall = context.WithCancel(context.Background())
	config.DrainTimeout = cmp.Or(config.DrainTimeout, defaultDrainTimeout)
	config.CPUs = cmp.Or(config.CPUs, machineCPUs())
	config.Memory = cmp.Or(config.Memory, machineMemory())
	config.StoreSize = cmp.Or(config.StoreSize, config.Memory/10*3)
	w.config, w.workspaces.worker, w.workspaces.users = config, w, map[string]int{}

	if w.dataLock, err = files.LockDir(config.DataDir); err != nil {
		return nil, fmt.Errorf("--data-dir: %w", err)
	}
	w.pruneEarlierLives()
	if w.port, err = transport.Listen(config.Listen, config.Credentials, false); err != nil {
		return nil, errors.Join(fmt.Errorf("--listen: %w", err), w.dataLock.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	if w.address, err = transport.Advertise(ctx, config.Advertise, w.port.Addr(), config.Heads); err != nil {
		stop()
		w.port.Close()
		return nil, errors.Join(err, w.dataLock.Close())
	}
	w.stop = stop
	w.gpus = openGPUs(config)
	w.peers = transport.NewPool(config.Credentials.Dial)
	w.collector.Dial = config.Credentials.DialBulk
	w.heads = headclient.New(config.Heads, w.peers)
	w.life.Store(newLife(w))

	w.server = transport.NewServer()
	rpc.RegisterWorkerServer(w.server, w)
	grpc_health_v1.RegisterHealthServer(w.server, w.health)
	w.health.SetServingStatus("", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	w.serving.Go(func() { _ = w.server.Serve(w.port.GRPC()) }) // ends when Close does
	w.serving.Go(func() { w.depot.Serve(w.port.Bulk()) })
	w.serving.Go(func() { link.Serve(w.port.Sessions(), w.serveSession) })
	w.serving.Go(func() { w.keepPruning(ctx) })
	if !config.Foreground {
		w.beating.Go(func() { w.heartbeat(ctx) })
	}
	w.log.Info("worker started", zap.String("address", w.address), zap.Strings("heads", config.Heads))
	return w, nil
}

// Address returns the address that others reach the worker by. It is also its name.
func (w *Worker) Address() string { return w.address }

// Services returns the gRPC services on the worker's port.
func (w *Worker) Services() map[string]grpc.ServiceInfo { return w.server.GetServiceInfo() }

// Failed yields the reason if the cluster will never accept this worker.
func (w *Worker) Failed() <-chan error { return w.failed }

// Leave asks the cluster to checkpoint and move this node's actors, and waits until it has.
func (w *Worker) Leave(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		defer time.AfterFunc(left-min(left/2, timeToMove), w.endLastCall).Stop()
	}
	patience := time.Second
	if len(w.life.Load().runIDs()) > 0 {
		patience = 0 // worth waiting out an election for
	}
	drain := func(leave bool) error {
		return w.heads.Call(ctx, patience, func(head rpc.HeadClient) error {
			_, err := head.Drain(ctx, &rpc.DrainRequest{Node: w.address, Leave: leave})
			return err
		})
	}
	if err := drain(false); err != nil {
		return err
	}
	w.stop() // or the next heartbeat would join again
	w.beating.Wait()
	return drain(true)
}

// Close kills all actors and waits until they are gone.
func (w *Worker) Close() {
	w.stop()
	_ = w.port.Bulk().Close() // first, to end the transfers that Stop would wait for
	_ = w.port.Sessions().Close()
	w.server.Stop()
	w.serving.Wait()
	w.beating.Wait()
	w.life.Load().end()
	w.port.Close()
	w.peers.Close()
	w.collector.Close()
	w.gpus.close()
	_ = w.dataLock.Close()
}
