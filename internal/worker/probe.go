package worker

import (
	"context"
	"os"

	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// Probe implements the gRPC service.
func (w *Worker) Probe(ctx context.Context, request *rpc.ProbeRequest) (*rpc.ProbeResponse, error) {
	logDir, err := os.MkdirTemp(w.config.DataDir, "probe-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(logDir)
	p, err := w.life.Load().spawn(ctx, "probe", &rpc.Start{
		Actor: &rpc.ActorID{Model: request.Identity.GetModel()}, Program: request.Program, Identity: request.Identity,
		LogDir: logDir, TimeoutMs: request.TimeoutMs,
	})
	if err != nil {
		return &rpc.ProbeResponse{Failure: wire.AsFailure(err, wire.Internal)}, nil
	}
	defer p.kill()
	var phases []*wire.Invocation
	if request.Then != nil {
		phases = []*wire.Invocation{{Operation: wire.Operation_OPERATION_SETUP}, request.Then}
	}
	values, failure := p.boot(ctx, phases)
	if failure != nil {
		return &rpc.ProbeResponse{Failure: failure}, nil
	}
	response := &rpc.ProbeResponse{Description: values[0]}
	if request.Then != nil {
		response.Value = values[len(values)-1]
	}
	return response, nil
}
