package head

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/suggest"
	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/logfile"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// Shared storage tells nobody of changes, so logs are polled.
const logPollInterval = 200 * time.Millisecond

// Logs implements the gRPC service.
func (h *Head) Logs(request *rpc.LogsRequest, stream rpc.Head_LogsServer) error {
	l, err := h.leading()
	if err != nil {
		return err
	}
	offsets := request.Offsets
	if offsets == nil {
		offsets = make(map[string]int64)
	}
	for {
		run, err := findRun(l.state(), request.Run)
		if err != nil {
			return err
		}
		names, err := logNames(run, request)
		for _, name := range names {
			if err == nil {
				offsets[name], err = sendLog(stream, filepath.Join(runfolder.LogDir(run.Spec.Out), name), offsets[name])
			}
		}
		if err != nil || !request.Follow || run.Ended {
			return err
		}
		pause, cancel := context.WithTimeout(stream.Context(), logPollInterval)
		err = l.sleep(pause, nil)
		if cancel(); errors.Is(err, errNotLeader) || stream.Context().Err() != nil {
			return err
		}
	}
}

func logNames(run *state.Run, request *rpc.LogsRequest) (names []string, _ error) {
	if run.Spec.Out == "" {
		return nil, status.Errorf(codes.FailedPrecondition, "%s is a driver's actors, whose logs are on their workers, in DATA_DIR/logs/%[1]s", run.ID)
	}
	var models []string
	for _, model := range run.Spec.Plan.Models {
		models = append(models, model.Name)
		for i := range int32(model.Replicas * model.Ranks) {
			slot := rpc.Slot{Model: model.Name, Replica: i / int32(model.Ranks), Rank: i % int32(model.Ranks)}
			if (request.Model == "" || request.Model == slot.Model) &&
				(request.Replica == nil || *request.Replica == slot.Replica) && (request.Rank == nil || *request.Rank == slot.Rank) {
				names = append(names, slot.LogName())
			}
		}
	}
	switch {
	case request.Model != "" && !slices.Contains(models, request.Model):
		return nil, status.Errorf(codes.NotFound, "%s has no model %q; %s", run.ID, request.Model, suggest.Hint(request.Model, models))
	case len(names) == 0:
		return nil, status.Errorf(codes.NotFound, "%s has no actor with that replica and rank; both count from 0", run.ID)
	}
	return names, nil
}

// sendLog sends what follows offset, and returns the new one.
func sendLog(stream rpc.Head_LogsServer, path string, offset int64) (int64, error) {
	log, err := logfile.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return offset, nil // the actor has not started yet
	} else if err != nil {
		return offset, err
	}
	defer log.Close()
	from := offset
	if from > log.End() || from < 0 { // somebody has emptied or replaced it
		from = 0
	}
	for from < log.End() {
		data, next, err := log.Next(from, link.ChunkBytes)
		if errors.Is(err, io.EOF) {
			break // the same, just now
		} else if err == nil {
			err = stream.Send(&rpc.LogChunk{Name: filepath.Base(path), Data: data, Skipped: next - offset - int64(len(data))})
		}
		if err != nil {
			return offset, err
		}
		from, offset = next, next
	}
	return offset, nil
}
