package growth_test

import (
	"context"
	"encoding/json"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sourcegraph/conc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/summary"
	. "github.com/callboard/callboard/internal/test/harness"
	"github.com/callboard/callboard/metricsreduce"
)

const gpusPerWorker = 8

// simulatedWorker has a real port, connection and heartbeats, and no actors: it answers each call at once, as they would.
type simulatedWorker struct {
	rpc.UnimplementedWorkerServer

	address  string
	segments atomic.Uint64
}

// addWorkers returns once the head has them all. They stop when the benchmark ends.
func addWorkers(b *testing.B, c *Cluster, count int) {
	b.Helper()
	credentials, err := transport.FromToken(c.Token)
	Must(b, err)
	var running conc.WaitGroup
	b.Cleanup(running.Wait)
	for range count {
		port, err := transport.Listen("127.0.0.1:0", credentials, false)
		Must(b, err)
		w, server, pool := &simulatedWorker{address: port.Addr().String()}, transport.NewServer(), transport.NewPool(credentials.Dial)
		rpc.RegisterWorkerServer(server, w)
		grpc_health_v1.RegisterHealthServer(server, health.NewServer())
		running.Go(func() { _ = server.Serve(port.GRPC()) })
		running.Go(func() { link.Serve(port.Sessions(), w.serveSession) })
		running.Go(func() {
			w.beat(b.Context(), rpc.NewHeadClient(pool.Conn(c.Heads[0].Addr)))
			server.Stop()
			port.Close()
			pool.Close()
		})
		time.Sleep(time.Millisecond) // workers do not start, and so do not beat, all at once
	}
	Await(b, "the workers to join", func() bool { status, code := c.Status(); return code == 0 && len(status.Workers) == count })
}

func (w *simulatedWorker) beat(ctx context.Context, head rpc.HeadClient) {
	report := &rpc.HeartbeatRequest{Address: w.address, Incarnation: 1, Cpus: 64, Memory: 1 << 40}
	for range gpusPerWorker {
		report.Gpus = append(report.Gpus, &rpc.GPU{Model: "simulated", Memory: 80 << 30, Simulated: true, MemoryUsed: new(int64(1 << 30)), Utilization: new(int32(50))})
	}
	for ctx.Err() == nil {
		response, _ := head.Heartbeat(ctx, report)
		select {
		case <-ctx.Done():
		case <-time.After(time.Duration(max(response.GetIntervalMs(), 100)) * time.Millisecond):
		}
	}
}

var (
	tokens = batching.Type{Kind: batching.Ragged, DType: batching.I32}
	score  = batching.Type{Kind: batching.Dense, DType: batching.F32}

	simulatedActor = spec.Actor{Hooks: []spec.Hook{spec.ExportsWeights, spec.ImportsWeights}, Methods: []spec.Method{
		{Name: "read", Outputs: []spec.Column{{Name: "prompt", Type: tokens}}},
		{Name: "generate", Takes: spec.Columns, Inputs: []spec.Column{{Name: "prompt"}}, Outputs: []spec.Column{{Name: "response", Type: tokens}}},
		{Name: "score", Takes: spec.Columns, Inputs: []spec.Column{{Name: "response"}}, Outputs: []spec.Column{{Name: "reward", Type: score}}},
		{Name: "train", Takes: spec.Columns, Inputs: []spec.Column{{Name: "response"}, {Name: "reward"}}, Mutates: true},
	}}
)

func (*simulatedWorker) Prepare(context.Context, *rpc.Workspace) (*rpc.PrepareResponse, error) {
	return &rpc.PrepareResponse{}, nil
}

func (*simulatedWorker) Probe(context.Context, *rpc.ProbeRequest) (response *rpc.ProbeResponse, err error) {
	response = &rpc.ProbeResponse{}
	if response.Description, err = json.Marshal(simulatedActor); err == nil {
		response.Value, err = json.Marshal(planner.Inspection{Records: 1 << 30, Columns: simulatedActor.Method("read").Outputs})
	}
	return response, err
}

func (w *simulatedWorker) serveSession(ctx context.Context, conn net.Conn) {
	outbox := link.NewQueue[*rpc.Reply]()
	_ = link.Answer(ctx, conn, outbox, func(requests []*rpc.Request) {
		for _, request := range requests {
			reply := &rpc.Reply{Id: request.Id}
			switch order := request.Order.(type) {
			case *rpc.Request_AwaitExit:
				continue
			case *rpc.Request_Fence:
				reply.Answer = &rpc.Reply_Holdings{Holdings: &rpc.Holdings{}}
			case *rpc.Request_Start:
				reply.Answer = &rpc.Reply_Pid{Pid: 1}
			case *rpc.Request_Call:
				reply.Answer = &rpc.Reply_Result{Result: w.answer(order.Call)}
			}
			outbox.Add(reply)
		}
	})
}

func (w *simulatedWorker) answer(call *rpc.Call) *rpc.Result {
	id, invocation := w.segments.Add(1), call.Invocation
	frame := &wire.Frame{Segment: &wire.Segment{Node: w.address, Id: id, Generation: id}}
	method := simulatedActor.Method(invocation.Method)
	if invocation.Operation == wire.Operation_OPERATION_EXPORT_WEIGHTS && call.Id.Rank == 0 {
		return &rpc.Result{Frames: []*rpc.StoredFrame{{Frame: frame}}}
	} else if method == nil || method.Mutates {
		return &rpc.Result{}
	}
	rows := len(invocation.Input.GetRowIds())
	if records := [][]int(nil); json.Unmarshal(invocation.Values, &records) == nil {
		rows = len(records[0])
	}
	column := batching.FromScalars(make([]float32, rows))
	if method.Outputs[0].Kind == batching.Ragged {
		lists, longest := make([][]int32, rows), make([]int32, 64)
		for row := range lists {
			lists[row] = longest[:1+(int(id)+row*7)%len(longest)]
		}
		column = batching.FromRagged(lists)
	}
	// Neither can fail for one column, or one summary.
	batch, _ := batching.New(map[string]batching.Column{method.Outputs[0].Name: column})
	var metrics metricsreduce.Set
	summary.Add(&metrics, method.Outputs[0].Name, column)
	encoded, _ := metrics.MarshalJSON()
	return &rpc.Result{Frames: []*rpc.StoredFrame{rpc.Describe(frame, batch)}, Metrics: encoded}
}
