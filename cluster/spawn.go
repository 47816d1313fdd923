package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/callboard/callboard/actor/dispatch"
	"github.com/callboard/callboard/internal/base/bundle"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/pipeline"
)

const (
	defaultStartTimeout = 10 * time.Minute
	maxRanks            = 100_000
)

// SpawnOptions lays a group out. The zero value is one process that ends with its client.
type SpawnOptions struct {
	// Name lets any client find the group, which then lives until it is killed.
	Name            string
	Replicas, Ranks int
	// Collective makes all replicas one group for collective operations. Every call then reaches them all.
	Collective bool
	// Resources is what each rank reserves.
	Resources pipeline.Resources
	// On keeps the group on workers that have all of these labels.
	On  map[string]string
	Env map[string]string
	// Seed is the root of the actors' random streams.
	Seed uint64
	// MaxRestarts is how often a replica that dies, or loses its worker, is replaced by a
	// fresh one. The calls that find it dead still fail. One death more ends the whole group.
	MaxRestarts  int
	StartTimeout time.Duration
}

// External is an actor whose code is not in this program.
type External struct {
	// Actor is builtin:NAME, exec:BINARY:Type or python:FILE_OR_MODULE:Name.
	Actor  string
	Config map[string]any
	// Python is the interpreter of a Python actor.
	Python string
}

// Spawn starts a group of actors, and returns once all are set up. The actor is
// an [External], or a pointer to one of this program's actor types, whose fields
// are its config. The program is then shipped to the workers, and must begin with actor.MainIfRequested.
func (c *Client) Spawn(ctx context.Context, actor any, options SpawnOptions) (*Group, error) {
	model, err := planModel(actor, options)
	if err != nil {
		return nil, err
	}
	request := &rpc.SpawnRequest{Key: rand.Text(), Name: options.Name, Seed: options.Seed, MaxRestarts: int32(options.MaxRestarts)}
	if request.Model, err = json.Marshal(model); err != nil {
		return nil, err
	}
	request.WorkDir, _ = os.Getwd() // a worker that lacks it uses its own
	if options.Name == "" {
		request.Owner = c.owner
		c.keepAlive.Do(func() { c.spawnBackground(c.sendKeepAlives) })
	}
	var response *rpc.SpawnResponse
	err = c.onLeader(ctx, func(head rpc.HeadClient) (err error) {
		if request.Bundle, err = c.ship(ctx, head, model); err == nil {
			response, err = head.Spawn(ctx, request)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("spawning %s: %w", model.Name, err)
	}
	if options.Name == "" {
		c.mu.Lock()
		c.owned[response.Run] = true
		c.mu.Unlock()
	}
	group, err := c.locate(ctx, &rpc.LocateRequest{Run: response.Run})
	if err != nil {
		// A group that is still waiting for a place would start later, with nobody to use it.
		return nil, errors.Join(err, c.stopRun(context.WithoutCancel(ctx), response.Run))
	}
	return group, nil
}

// Lookup returns the group that was spawned with this name.
func (c *Client) Lookup(ctx context.Context, name string) (*Group, error) {
	return c.locate(ctx, &rpc.LocateRequest{Name: name})
}

// A name becomes part of file names and metric names.
var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

func planModel(actor any, options SpawnOptions) (model pipefile.PlannedModel, err error) {
	model = pipefile.PlannedModel{
		Replicas: cmp.Or(options.Replicas, 1), Ranks: cmp.Or(options.Ranks, 1), Collective: options.Collective,
		Resources: options.Resources, On: options.On, Env: options.Env, StartTimeout: cmp.Or(options.StartTimeout, defaultStartTimeout),
	}
	need := options.Resources
	switch {
	case min(model.Replicas, model.Ranks) < 1 || model.Replicas > maxRanks/model.Ranks:
		return model, fmt.Errorf("a group has from 1 to %d ranks in all, not %d replicas of %d", maxRanks, model.Replicas, model.Ranks)
	case min(need.GPUs, need.CPUs, float64(need.Memory), float64(need.GPUMemory)) < 0 || need.GPUs > 1 && need.GPUs != float64(int(need.GPUs)):
		return model, fmt.Errorf("the resources %+v are negative, or have a fraction of GPUs above 1", need)
	case unsafeInName.MatchString(options.Name):
		return model, fmt.Errorf("the name %q may have only letters, digits, _ and -", options.Name)
	}
	if external, ok := actor.(External); ok {
		err = external.fill(&model)
	} else {
		err = fillOwn(&model, actor)
	}
	model.Name = cmp.Or(options.Name, unsafeInName.ReplaceAllString(settings.SnakeCase(model.Actor.Name), "_"))
	return model, err
}

func (e External) fill(model *pipefile.PlannedModel) error {
	ref, err := pipefile.ParseActorRef(e.Actor)
	switch {
	case err != nil:
		return err
	case ref.Kind == "go":
		return fmt.Errorf("a driver does not build %s; import the actor's type and spawn that, or build it and use exec:BINARY:Type", e.Actor)
	case ref.Kind == "exec" || strings.HasSuffix(ref.Path, ".py"):
		if ref.Path, err = filepath.Abs(ref.Path); err != nil {
			return err
		}
	}
	model.Kind, model.Path, model.Actor.Name, model.Python = ref.Kind, ref.Path, ref.Name, e.Python
	if e.Config != nil {
		model.Config, err = json.Marshal(e.Config)
	}
	return err
}

func fillOwn(model *pipefile.PlannedModel, actor any) error {
	registered, err := dispatch.Of(actor)
	if err != nil {
		return err
	}
	model.Kind, model.Actor.Name, model.Actor.Concurrency = "exec", registered.Name, registered.Concurrency
	for _, method := range registered.Methods {
		model.Actor.Methods = append(model.Actor.Methods, method.Method)
	}
	if model.Config, err = settings.Encode(actor); err != nil {
		return err
	}
	model.Path, err = os.Executable()
	return err
}

// ship gives the leader the model's code, for workers to fetch, and returns the archive's name.
func (c *Client) ship(ctx context.Context, head rpc.HeadClient, model pipefile.PlannedModel) (string, error) {
	if c.sharedFiles || !filepath.IsAbs(model.Path) {
		return "", nil
	}
	builder := bundle.Builder{Secrets: [][]byte{[]byte(c.secret)}}
	if err := builder.AddActor(model.Kind, model.Path); err != nil {
		return "", err
	}
	archive, name, err := builder.Pack()
	if err != nil {
		return "", err
	}
	return name, bundle.Upload(ctx, head, name, archive)
}
