package worker

import (
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/bucket"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/run/summary"
	"github.com/callboard/callboard/internal/worker/store"
	"github.com/callboard/callboard/metricsreduce"
)

// collect turns an actor's outcome into the result that its caller sees. It takes over the outputs.
func (e *execution) collect(outcome *wire.Outcome, outputs []*store.Object) (*rpc.Result, []*store.Object, *wire.Failure) {
	result := &rpc.Result{Parents: outcome.Parents, Value: outcome.Value, Dropped: outcome.Dropped, Digests: e.digests}
	var metrics metricsreduce.Set
	err := outcome.Failure.Err()
	if e.episode != nil {
		outputs, err = e.closeEpisode(outcome, outputs, &metrics)
	}
	if err == nil && outcome.Dropped != nil && !e.call.MayDrop {
		err = wire.Failf(wire.Invalid, "%s", outcome.Dropped.Reason).Err()
	}
	if err == nil && len(outcome.Metrics) > 0 && !e.call.Invocation.Filler && e.call.Actor.Rank == 0 {
		var own metricsreduce.Set
		if err = own.UnmarshalJSON(outcome.Metrics); err == nil {
			err = metrics.Merge(e.call.Actor.Model+"/", &own)
		}
	}
	for i := 0; i < len(outputs) && err == nil; i++ {
		err = e.addFrame(result, &metrics, outcome.Frames[i], &outputs[i])
	}
	if err == nil && metrics.Len() > 0 {
		result.Metrics, err = metrics.MarshalJSON()
	}
	if err != nil {
		e.life.totals.failedCalls.Add(1)
		store.Release(outputs...)
		return nil, nil, wire.AsFailure(err, wire.User)
	}
	e.life.totals.calls.Add(1)
	return result, outputs, nil
}

// addFrame describes one output in the result. It replaces *output if it stores the frame anew.
func (e *execution) addFrame(result *rpc.Result, metrics *metricsreduce.Set, frame *wire.Frame, output **store.Object) (err error) {
	if *output == nil && !e.inline {
		if *output, err = e.life.store.Adopt(frame.Inline); err != nil {
			return err
		}
	}
	batch, err := batchOf(frame, *output)
	if err != nil {
		return err
	}
	answered := withoutRows(batch, result.Dropped.GetRows())
	for stored, name := range e.call.Summarize {
		column, _ := answered.Column(stored)
		summary.Add(metrics, name, column)
	}
	if e.call.Until != "" {
		if err := addEnded(result, batch, e.call.Until); err != nil {
			return err
		}
	}
	if e.call.Plain {
		err = bucket.MakePlain((*output).Bytes())
	} else if e.call.Cast != "" {
		batch, err = e.cast(batch, output)
	}
	if err != nil {
		return err
	}
	if *output != nil {
		frame = (*output).Frame()
	}
	if e.call.Invocation.Operation == wire.Operation_OPERATION_METHOD {
		result.Frames = append(result.Frames, rpc.Describe(frame, batch))
	} else {
		result.Frames = append(result.Frames, &rpc.StoredFrame{Frame: frame})
	}
	return nil
}

func batchOf(frame *wire.Frame, stored *store.Object) (*batching.Batch, error) {
	if stored == nil {
		return batching.Decode(frame.Inline)
	}
	return stored.Batch()
}

func withoutRows(batch *batching.Batch, rising []uint32) *batching.Batch {
	if len(rising) == 0 {
		return batch
	}
	var kept []int
	for row := range batch.Len() {
		if _, found := slices.BinarySearch(rising, uint32(row)); !found {
			kept = append(kept, row)
		}
	}
	return batch.Take(kept)
}

func (e *execution) cast(batch *batching.Batch, output **store.Object) (*batching.Batch, error) {
	batch, err := batch.Cast(batching.DType(e.call.Cast))
	if err != nil {
		return nil, err
	}
	narrowed, err := e.put(batch)
	if err != nil {
		return nil, err
	}
	store.Release(*output)
	*output = narrowed
	return narrowed.Batch()
}

// put stores a batch that the worker has made itself.
func (e *execution) put(batch *batching.Batch) (*store.Object, error) {
	frame, err := batch.Frame()
	if err != nil {
		return nil, err
	}
	if frame.Size() <= wire.MaxInline {
		return e.life.store.Adopt(frame.AppendTo(nil))
	}
	stored, err := e.life.store.Allocate(frame.Size())
	if err == nil {
		frame.AppendTo(stored.Bytes()[:0])
	}
	return stored, err
}

func addEnded(result *rpc.Result, batch *batching.Batch, until string) error {
	column, _ := batch.Column(until)
	flags, err := batching.AsScalars[float64](column)
	if err != nil {
		return wire.Failf(wire.Invalid, "its output %q is to end the repeat, so it must be one boolean for each row: %v", until, err)
	}
	for row, flag := range flags {
		if flag != 0 {
			result.Ended = append(result.Ended, uint32(row))
		}
	}
	return nil
}
