package head

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// peerErrors are what raft says whenever another head stops. A leader's failed heartbeats tell enough of that.
var peerErrors = []string{
	"failed to appendEntries to", "failed to pipeline appendEntries", "failed to start pipeline replication to", "failed to make requestVote RPC",
	"failed to accept connection", "failed to decode incoming command", "failed to flush response", "peer has newer term, stopping replication",
}

// raftLogger passes on each of raft's errors once a minute. It tells nobody else of a failed append or snapshot.
func raftLogger(log *zap.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Level: hclog.Off, Output: io.Discard})
	logger.RegisterSink(raftSink{log: log, rare: log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, time.Minute, 1, 0)
	}))})
	return logger
}

type raftSink struct{ log, rare *zap.Logger }

func (s raftSink) Accept(_ string, level hclog.Level, message string, args ...any) {
	entry := s.log.Check(zap.DebugLevel, "raft: "+message)
	if level == hclog.Error && !slices.Contains(peerErrors, message) {
		entry = s.rare.Check(zap.WarnLevel, "raft: "+message)
	}
	if entry == nil || level < hclog.Info {
		return
	}
	var fields []zap.Field
	for pair := range slices.Chunk(args, 2) {
		fields = append(fields, zap.String(fmt.Sprint(pair[0]), fmt.Sprint(pair[len(pair)-1])))
	}
	entry.Write(fields...)
}
