package head

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/bundle"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// bundleLifetime is how long a head keeps code that no live run uses.
const bundleLifetime = 24 * time.Hour

func (h *Head) bundleFile(name string) (string, error) {
	if err := bundle.CheckName(name); err != nil {
		return "", status.Error(codes.InvalidArgument, err.Error())
	}
	return filepath.Join(h.config.DataDir, "bundles", name+".tar"), nil
}

// PutBundle implements the gRPC service.
func (h *Head) PutBundle(stream rpc.Head_PutBundleServer) error {
	l, err := h.leading()
	if err != nil {
		return err
	}
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	path, err := h.bundleFile(first.Sha256)
	if err != nil {
		return err
	}
	if now := time.Now(); os.Chtimes(path, now, now) != nil {
		if err := saveBundle(path, first.Sha256, &bundle.Reader{Next: stream.Recv}); err != nil {
			return err
		}
	}
	dropOldBundles(filepath.Dir(path), l.state())
	return stream.SendAndClose(&rpc.Done{})
}

func saveBundle(path, name string, archive io.Reader) error {
	if err := files.MkdirPrivate(filepath.Dir(path)); err != nil {
		return err
	}
	return files.Replace(files.Private, path, filepath.Dir(path), func(w io.Writer) error {
		return bundle.Verify(archive, name, func(r io.Reader) error {
			_, err := io.Copy(w, r)
			return err
		})
	})
}

func dropOldBundles(dir string, cluster *state.State) {
	entries, _ := os.ReadDir(dir) // this only saves space
	for _, entry := range entries {
		inUse := func(run *state.Run) bool {
			return !run.Ended && run.Spec.Bundle == strings.TrimSuffix(entry.Name(), ".tar")
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > bundleLifetime && cluster.FindRun(inUse) == nil {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

func (h *Head) openBundle(name string) (*os.File, error) {
	path, err := h.bundleFile(name)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	cluster, _ := h.machine.get()
	if run := cluster.FindRun(func(r *state.Run) bool { return !r.Ended && r.Spec.Bundle == name && r.Spec.Out != "" }); err != nil && run != nil {
		file, err = os.Open(runfolder.BundleFile(run.Spec.Out, name)) // for a worker of another user, who may not read it
	}
	if err != nil {
		return nil, status.Errorf(codes.FailedPrecondition, "this head does not have the code that was shipped, since another led then; submit or spawn again")
	}
	return file, nil
}

func (h *Head) readManifest(name string) (bundle.Manifest, error) {
	if name == "" {
		return bundle.Manifest{}, nil
	}
	archive, err := h.openBundle(name)
	if err != nil {
		return bundle.Manifest{}, err
	}
	defer archive.Close()
	return bundle.ReadManifest(archive)
}

// keepBundle copies a run's code into its folder, where it outlives this head.
func (h *Head) keepBundle(spec *history.Spec) error {
	if spec.Bundle == "" {
		return nil
	}
	archive, err := h.openBundle(spec.Bundle)
	if err != nil {
		return err
	}
	defer archive.Close()
	return saveBundle(runfolder.BundleFile(spec.Out, spec.Bundle), spec.Bundle, archive)
}

// GetBundle implements the gRPC service.
func (h *Head) GetBundle(request *rpc.BundleChunk, stream rpc.Head_GetBundleServer) error {
	archive, err := h.openBundle(request.Sha256)
	if err != nil {
		return err
	}
	defer archive.Close()
	_, err = io.Copy(link.ChunkWriter{Send: func(chunk *rpc.Chunk) error { return stream.Send(&rpc.BundleChunk{Data: chunk.Data}) }}, archive)
	return err
}
