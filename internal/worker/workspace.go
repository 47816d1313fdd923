package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/callboard/callboard/internal/bundle"
	"github.com/callboard/callboard/internal/files"
	"github.com/callboard/callboard/internal/headclient"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// workspaces unpacks shipped files and runs set-up commands. Racing callers do each once.
type workspaces struct {
	worker   *Worker
	inFlight singleflight.Group
	// setUp holds the keys whose commands have succeeded.
	setUp sync.Map
}

// workspace is where a run's actors work on this node.
type workspace struct {
	// root holds the shipped files under their original paths, and is empty if none were.
	root string
	dir  string
}

func (s workspace) locate(path string) string { return files.Locate(s.root, path) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Prepare implements the gRPC service.
func (w *Worker) Prepare(ctx context.Context, request *rpc.Workspace) (*rpc.PrepareResponse, error) {
	_, err := w.workspaces.prepare(ctx, request)
	return &rpc.PrepareResponse{Failure: wire.AsFailure(err, wire.Internal)}, nil
}

func (s *workspaces) prepare(ctx context.Context, request *rpc.Workspace) (workspace, error) {
	if witness := request.GetWitness(); witness != "" && !exists(witness) {
		return workspace{}, wire.Failf(wire.Invalid, "the worker at %s does not see %s; put --out on storage that all heads and workers mount at one path",
			s.worker.address, witness)
	}
	var space workspace
	if name := request.GetBundle(); name != "" {
		var err error
		if space.root, err = s.unpack(name, request.BundleFile); err != nil {
			return workspace{}, fmt.Errorf("unpacking the shipped files on %s: %w", s.worker.address, err)
		}
	}
	if space.dir = space.locate(request.GetDir()); !exists(space.dir) {
		space.dir = cmp.Or(space.root, s.worker.config.DataDir)
	}
	if len(request.GetSetup()) == 0 {
		return space, nil
	}
	// The commands serve every caller, so they do not end with the first one.
	lifetime := s.worker.life.Load().ctx
	select {
	case result := <-s.inFlight.DoChan("setup "+request.Key, func() (any, error) { return nil, s.runSetup(lifetime, request, space.dir) }):
		return space, result.Err
	case <-ctx.Done():
		return space, ctx.Err()
	}
}

func (s *workspaces) runSetup(ctx context.Context, request *rpc.Workspace, dir string) error {
	if _, done := s.setUp.Load(request.Key); done {
		return nil
	}
	for _, command := range request.Setup {
		if !command.Selects(s.worker.config.Labels) {
			continue
		}
		if result := s.worker.runShell(ctx, command, dir); result.Error != "" {
			failure := wire.Failf(wire.User, "the set-up command %q on %s %s (tries: %d)", command.Shell, s.worker.address, result.Error, result.Tries)
			failure.Detail = wire.Text(string(result.Stdout) + string(result.Stderr))
			return failure
		}
	}
	s.setUp.Store(request.Key, true)
	return nil
}

// unpack returns the folder of a bundle. It reads the archive from file, or else from a head, only if this node lacks it.
func (s *workspaces) unpack(name, file string) (string, error) {
	if err := bundle.CheckName(name); err != nil {
		return "", err
	}
	dir := filepath.Join(s.worker.config.DataDir, "bundles", name[:32])
	fill := func(archive io.Reader) error {
		partial := dir + ".partial"
		defer os.RemoveAll(partial)
		if err := errors.Join(os.RemoveAll(partial), os.MkdirAll(partial, 0o755)); err != nil {
			return err
		}
		if err := bundle.Unpack(archive, name, partial); err != nil {
			return err
		}
		return os.Rename(partial, dir)
	}
	_, err, _ := s.inFlight.Do("bundle "+name, func() (any, error) {
		if exists(dir) {
			return nil, nil
		}
		if archive, err := os.Open(file); err == nil {
			defer archive.Close()
			return nil, fill(archive)
		}
		// Only the head that led when it was shipped has it.
		heads, _ := s.worker.heads.Heads()
		var failures error
		for _, head := range heads {
			err := bundle.Download(s.worker.life.Load().ctx, rpc.NewHeadClient(s.worker.peers.Conn(head)), name, fill)
			if err == nil {
				return nil, nil
			}
			failures = errors.Join(failures, fmt.Errorf("%s: %w", head, headclient.Plain(err)))
		}
		return nil, failures
	})
	return dir, err
}
