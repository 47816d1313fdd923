package headcmd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"github.com/callboard/callboard/internal/builtin/datareader/filelist"
	"github.com/callboard/callboard/internal/bundle"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/headclient"
	"github.com/callboard/callboard/internal/wire/rpc"
	"github.com/callboard/callboard/pipeline"
)

// submission is a pipeline on its way to a head.
type submission struct {
	file    *pipeline.File
	request *rpc.SubmitRequest
	// buildDir holds the Go actors' binaries.
	buildDir string
	archive  []byte
}

// newSubmission reads a pipeline and builds its Go actors. The caller closes it.
func newSubmission(ctx context.Context, path string, sets []string) (*submission, error) {
	source, err := pipeline.Read(path, sets...)
	if err != nil {
		return nil, cli.Usage(err)
	}
	s := &submission{request: &rpc.SubmitRequest{
		Key: rand.Text(), Path: source.Path, Name: source.Name, Text: source.Text, Sets: source.Sets, WorkDir: source.CurrentDir, Binaries: map[string]string{},
	}}
	if s.file, err = pipeline.Parse(source); err != nil {
		return nil, cli.Usage(err)
	}
	for _, model := range s.file.Models {
		if dir := model.Actor.Path; model.Actor.Kind == "go" && s.request.Binaries[dir] == "" {
			if s.request.Binaries[dir], err = s.build(ctx, dir); err != nil {
				s.close()
				return nil, cli.Usage(s.file.Errorf("models."+model.Name+".actor", "%v", err))
			}
		}
	}
	return s, nil
}

func (s *submission) build(ctx context.Context, dir string) (binary string, err error) {
	if info, _ := os.Stat(dir); info == nil || !info.IsDir() {
		return "", fmt.Errorf("there is no folder %s; go:DIR:Type names the folder of a Go main package", dir)
	}
	if s.buildDir == "" {
		if s.buildDir, err = os.MkdirTemp("", "callboard-build-"); err != nil {
			return "", err
		}
	}
	fmt.Fprintln(os.Stderr, "building", dir)
	binary = filepath.Join(s.buildDir, fmt.Sprintf("%s-%d", filepath.Base(dir), len(s.request.Binaries)))
	build := exec.CommandContext(ctx, "go", "build", "-buildmode=exe", "-o", binary, ".")
	build.Dir = dir
	output, err := build.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return "", errors.New("building a go: actor needs Go on PATH; install it, or build elsewhere and use exec:BINARY:Type")
	} else if err != nil {
		return "", fmt.Errorf("%s does not build as a main package (after changing a method, run go generate there):\n%s", dir, output)
	}
	return binary, nil
}

func (s *submission) close() {
	if s.buildDir != "" {
		_ = os.RemoveAll(s.buildDir) // it is in the system's temporary folder
	}
}

// pack collects what workers need and may lack: the actors' code, the data if
// it is small, and for code of the user's own, the working folder.
func (s *submission) pack(secret string) (err error) {
	builder := bundle.Builder{Secrets: [][]byte{[]byte(secret)}}
	ownCode := len(s.file.Setup) > 0
	for _, model := range s.file.Models {
		path := model.Actor.Path
		if model.Actor.Kind == "go" {
			path = s.request.Binaries[path]
		}
		err = errors.Join(err, builder.AddActor(model.Actor.Kind, path))
		ownCode = ownCode || model.Actor.Kind != "builtin"
	}
	if ownCode {
		err = errors.Join(err, builder.AddSmall(s.file.WorkDir))
	}
	err = errors.Join(err, s.addData(&builder, "data.path", s.file.Data.Paths))
	if evaluation := s.file.Evaluation; evaluation != nil {
		err = errors.Join(err, s.addData(&builder, "evaluation.data.path", evaluation.Data.Paths))
	}
	if err == nil {
		s.archive, s.request.Bundle, err = builder.Pack()
	}
	if n := len(builder.Skipped); n > 0 {
		fmt.Fprintf(os.Stderr, "not shipping %d files that are over %s, are part of a large dataset or hold the cluster's secret, such as %s; workers look for them at the same path\n",
			n, humanize.IBytes(bundle.MaxFileBytes), builder.Skipped[0])
	}
	return cli.Usage(err)
}

// addData ships what the paths match here. One that matches nothing may be on the workers alone.
func (s *submission) addData(builder *bundle.Builder, key string, paths []string) error {
	var files []string
	for _, path := range paths {
		found, err := filelist.Expand("/", path)
		if err != nil {
			return s.file.Errorf(key, "%v", err)
		}
		files = append(files, found...)
	}
	builder.AddData(files)
	return nil
}

func (s *submission) send(ctx context.Context, heads *headclient.Client) (response *rpc.SubmitResponse, err error) {
	err = heads.Call(ctx, headclient.Election, func(head rpc.HeadClient) (err error) {
		if s.request.Bundle != "" {
			err = bundle.Upload(ctx, head, s.request.Bundle, s.archive)
		}
		if err == nil {
			response, err = head.Submit(ctx, s.request)
		}
		return err
	})
	return response, err
}
