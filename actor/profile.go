package actor

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime/pprof"
	"sync"

	"go.uber.org/zap"

	"github.com/callboard/callboard/internal/base/wire"
)

// profiler takes a CPU profile over the steps of a pipeline's `profile` window, and a heap profile at its end.
type profiler struct {
	mu sync.Mutex
	// window is the one under way, or nil. Steps overlap, so a call of one up to done may still come.
	window *wire.Profile
	done   int64
	cpu    bytes.Buffer
}

// follow is called before each method of a pipeline.
func (p *profiler) follow(invocation *wire.Invocation, logger *zap.Logger) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.window != nil && invocation.Step > p.window.LastStep {
		p.stop(logger)
	}
	// Go's profiler needs no warm-up, which has no path.
	if next := invocation.Profile; p.window == nil && next.GetPath() != "" && next.LastStep > p.done {
		p.cpu.Reset()
		if err := pprof.StartCPUProfile(&p.cpu); err != nil {
			logger.Warn("cannot profile", zap.Error(err))
			return
		}
		p.window = next
	}
}

func (p *profiler) stop(logger *zap.Logger) {
	if p.window == nil {
		return
	}
	pprof.StopCPUProfile()
	var heap bytes.Buffer
	stem := p.window.Path
	p.window, p.done = nil, p.window.LastStep
	if err := errors.Join(pprof.WriteHeapProfile(&heap), os.MkdirAll(filepath.Dir(stem), 0o755),
		os.WriteFile(stem+".cpu.pprof", p.cpu.Bytes(), 0o644), os.WriteFile(stem+".heap.pprof", heap.Bytes(), 0o644)); err != nil {
		logger.Warn("cannot save a profile", zap.Error(err))
	}
}
