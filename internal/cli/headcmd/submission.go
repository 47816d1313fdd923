package headcmd

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/callboard/callboard/internal/base/bundle"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/cli/headcmd/progress"
)

// submission is a pipeline on its way to a head.
type submission struct {
	// file is the first of a sweep's variants.
	file     *pipefile.File
	variants []*variant
	request  *rpc.SubmitRequest
	printer  *progress.Printer
	logs     []*rpc.LogsRequest
	// scratchDir holds the Go actors' binaries, and the snapshot.
	scratchDir string
	archive    []byte
	// feed is nil without --json.
	feed *cli.Feed
}

// newSubmission reads a pipeline and builds its Go actors. The caller closes it.
func newSubmission(ctx context.Context, path string, sets, sweep []string) (*submission, error) {
	source, err := pipefile.Read(path, sets...)
	if err != nil {
		return nil, cli.Usage(err)
	}
	s := &submission{printer: progress.New(os.Stderr, terminalWidth), request: &rpc.SubmitRequest{
		Key: rand.Text(), Path: source.Path, Name: source.Name, Text: source.Text, Sets: source.Sets, WorkDir: source.CurrentDir, Extended: source.Extended, Binaries: map[string]string{},
	}}
	if err := s.parse(source, sweep); err != nil {
		return nil, cli.Usage(err)
	}
	for _, file := range s.files() {
		for _, model := range file.Models {
			if dir := model.Actor.Path; model.Actor.Kind == "go" && s.request.Binaries[dir] == "" {
				if s.request.Binaries[dir], err = s.build(ctx, dir); err != nil {
					s.close()
					return nil, cli.Usage(file.Errorf("models."+model.Name+".actor", "%v", err))
				}
			}
		}
	}
	return s, nil
}

func (s *submission) parse(source pipefile.Source, sweep []string) (err error) {
	if len(sweep) == 0 {
		s.file, err = pipefile.Parse(source)
		return err
	}
	variants, err := pipefile.Variants(sweep, source.Sets)
	if err != nil {
		return err
	}
	seen := map[string]string{}
	for _, each := range variants {
		v := &variant{Variant: each}
		source.Sets = slices.Concat(s.request.Sets, each.Sets())
		if v.file, err = pipefile.Parse(source); err != nil {
			return v.blame(err)
		}
		if twin := seen[string(v.file.YAML())]; twin != "" {
			return fmt.Errorf("--sweep: the runs %s and %s would be the same, since another key or override replaces what differs; take that out", twin, v.Label)
		}
		seen[string(v.file.YAML())] = v.Label
		s.file, s.variants = cmp.Or(s.file, v.file), append(s.variants, v)
	}
	return nil
}

// files returns the pipeline, or each of a sweep's.
func (s *submission) files() []*pipefile.File {
	all := []*pipefile.File{s.file}
	for _, v := range s.variants[min(len(s.variants), 1):] {
		all = append(all, v.file)
	}
	return all
}

func (s *submission) build(ctx context.Context, dir string) (binary string, err error) {
	if info, _ := os.Stat(dir); info == nil || !info.IsDir() {
		return "", fmt.Errorf("there is no folder %s; go:DIR:Type names the folder of a Go main package", dir)
	}
	scratch, err := s.scratch()
	if err != nil {
		return "", err
	}
	fmt.Fprintln(os.Stderr, "building", dir)
	binary = filepath.Join(scratch, fmt.Sprintf("%s-%d", filepath.Base(dir), len(s.request.Binaries)))
	// Without git's stamp, only a change to the code changes the binary.
	build := exec.CommandContext(ctx, "go", "build", "-buildmode=exe", "-buildvcs=false", "-o", binary, ".")
	build.Dir = dir
	output, err := build.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return "", errors.New("building a go: actor needs Go on PATH; install it, or build elsewhere and use exec:BINARY:Type")
	} else if err != nil {
		return "", fmt.Errorf("%s does not build as a main package (after changing a method, run go generate there):\n%s", dir, output)
	}
	return binary, nil
}

func (s *submission) scratch() (_ string, err error) {
	if s.scratchDir == "" {
		s.scratchDir, err = os.MkdirTemp("", "callboard-code-")
	}
	return s.scratchDir, err
}

func (s *submission) close() {
	if s.scratchDir != "" {
		_ = os.RemoveAll(s.scratchDir) // it is in the system's temporary folder
	}
}

func (s *submission) send(ctx context.Context, heads *headclient.Client) (response *rpc.SubmitResponse, err error) {
	s.skipOldLogs()
	s.announceHub()
	err = heads.Call(ctx, headclient.Election, func(head rpc.HeadClient) (err error) {
		if s.request.Bundle != "" {
			err = bundle.Upload(ctx, head, s.request.Bundle, s.archive)
		}
		if err == nil {
			response, err = head.Submit(ctx, s.request)
		}
		return err
	})
	if response.GetPlan() != "" {
		s.feed.Send("plan", cli.Record{"text": response.Plan})
	}
	if err == nil && response.Run != "" {
		s.feed.Send("started", cli.Record{"run": response.Run, "out": s.request.Out})
	}
	return response, err
}
