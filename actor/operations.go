package actor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/callboard/callboard/actor/dispatch"
	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/program"
	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/wire"
)

// operate runs the method or hook that the invocation names.
func (c *hostedCall) operate(ctx context.Context) error {
	in := c.invocation
	if in.Operation == wire.Operation_OPERATION_DESCRIBE {
		return c.describe(in.Identity)
	}
	if c.self == nil {
		return wire.Failf(wire.Internal, "%s came before the actor was built", in.Operation)
	}
	switch in.Operation {
	case wire.Operation_OPERATION_METHOD:
		if in.Step > 0 { // or else it is a driver's
			c.profiler.follow(in, c.logger)
		}
		return c.runMethod(ctx)
	case wire.Operation_OPERATION_SETUP:
		return c.setup(ctx)
	case wire.Operation_OPERATION_LOAD:
		return with(c, func(a Checkpointer) error { return a.Load(ctx, checkpointOf(in.Checkpoint)) })
	case wire.Operation_OPERATION_SAVE:
		return with(c, func(a Checkpointer) error { return a.Save(ctx, checkpointOf(in.Checkpoint)) })
	case wire.Operation_OPERATION_EXPORT_WEIGHTS:
		return with(c, func(a WeightExporter) error { return c.exportWeights(ctx, a) })
	case wire.Operation_OPERATION_IMPORT_WEIGHTS:
		return with(c, func(a WeightImporter) error { return c.importWeights(ctx, a) })
	case wire.Operation_OPERATION_SEND_WEIGHTS:
		return with(c, func(a WeightSender) error { return a.SendWeights(ctx, channelOf(in.Channel)) })
	case wire.Operation_OPERATION_RECEIVE_WEIGHTS:
		return with(c, func(a WeightReceiver) error { return a.ReceiveWeights(ctx, channelOf(in.Channel)) })
	case wire.Operation_OPERATION_OFFLOAD:
		return with(c, func(a Offloader) error { return a.Offload(ctx, partsOf(in.Parts)) })
	case wire.Operation_OPERATION_ONLOAD:
		return with(c, func(a Offloader) error { return a.Onload(ctx, partsOf(in.Parts)) })
	case wire.Operation_OPERATION_ESTIMATE:
		return with(c, func(a MemoryEstimator) error {
			footprint, err := a.EstimateMemory(ctx)
			c.outcome.Value, _ = json.Marshal(footprint) // plain values always encode
			return err
		})
	}
	return wire.Failf(wire.Invalid, "this actor's SDK does not know %s; build it with a newer one", in.Operation)
}

func with[Hook any](c *hostedCall, run func(Hook) error) error {
	hook, ok := c.self.(Hook)
	if !ok {
		return wire.Failf(wire.Invalid, "%s has no hook for %s", c.actor.Name, c.invocation.Operation)
	}
	return run(hook)
}

func (c *hostedCall) setup(ctx context.Context) error {
	if starter, ok := c.self.(Starter); ok {
		if err := starter.Setup(ctx); err != nil {
			return err
		}
	}
	c.setUp = true
	return nil
}

func (c *hostedCall) describe(identity *wire.Identity) error {
	if worker := (wire.Build{Release: identity.GetRelease(), Protocol: identity.GetProtocol()}); worker.Protocol != wire.Protocol {
		return wire.Failf(wire.Invalid, "the worker is Callboard %s, and this actor was built with %s; build it with the worker's release", worker, wire.ThisBuild())
	}
	actor, err := dispatch.Lookup(identity.Actor)
	if err != nil {
		return Invalid(err)
	}
	self, err := actor.Build(identity.Config)
	if err != nil {
		return invalidSetting("config", err)
	}
	for i, stage := range identity.Stages {
		// An unknown method is for the pipeline to report, which knows the line.
		if method, err := actor.Method(stage.Method); err == nil {
			if _, err := method.ParseArgs(stage.Args); err != nil {
				return invalidSetting(fmt.Sprintf("stages.%d", i), err)
			}
		}
	}
	c.identity, c.actor, c.self = identity, actor, self
	c.logger = program.NewLogger(os.Stderr, zapcore.InfoLevel).With(zap.String("model", identity.Model))

	description := spec.Actor{
		Name: actor.Name, Hooks: hooksOf(self), Concurrency: actor.Concurrency,
		LoadsAnyLayout: actor.LoadsAnyLayout, TakesAdapters: actor.TakesAdapters, TakesFiles: actor.TakesFiles,
	}
	for _, method := range actor.Methods {
		if description.Methods = append(description.Methods, method.Method); method.Agent {
			description.Concurrency = cmp.Or(actor.Concurrency, defaultEpisodes)
		}
	}
	c.outcome.TakesLines = description.Concurrency <= 1
	c.outcome.Value, err = json.Marshal(description)
	return err
}

func invalidSetting(key string, err error) error {
	failure := wire.Failf(wire.Invalid, "%v", err)
	failure.Key = key
	if setting, ok := errors.AsType[*settings.Error](err); ok && setting.Key != "" {
		failure.Key += "." + setting.Key
	}
	return failure
}

func checkpointOf(c *wire.Checkpoint) Checkpoint {
	return Checkpoint{Dir: c.GetDir(), Step: int(c.GetStep()), Replicas: int(c.GetReplicas()), RanksPerReplica: int(c.GetRanksPerReplica())}
}

func channelOf(c *wire.Channel) Channel {
	channel := Channel{Address: c.GetAddress(), Generation: c.GetGeneration(), Senders: int(c.GetSenders()), Index: int(c.GetIndex())}
	for _, m := range c.GetMembers() {
		channel.Members = append(channel.Members, Member{Model: m.Model, Replica: int(m.Replica), RankInReplica: int(m.Rank)})
	}
	return channel
}

func partsOf(names []string) []Part {
	parts := make([]Part, len(names))
	for i, name := range names {
		parts[i] = Part(name)
	}
	return parts
}
