package worker

import (
	"crypto/sha256"
	"fmt"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/store"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
	"github.com/callboard/callboard/metricsreduce"
)

// collect turns an actor's outcome into the result that its caller sees. It takes over the outputs.
func (e *execution) collect(outcome *wire.Outcome, outputs []*store.Object) (*rpc.Result, []*store.Object, *wire.Failure) {
	result := &rpc.Result{Parents: outcome.Parents, Value: outcome.Value}
	var metrics metricsreduce.Set
	err := outcome.Failure.Err()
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
		store.Release(outputs...)
		return nil, nil, wire.AsFailure(err, wire.User)
	}
	return result, outputs, nil
}

// addFrame describes one output in the result. It replaces *output if it stores the frame anew.
func (e *execution) addFrame(result *rpc.Result, metrics *metricsreduce.Set, frame *wire.Frame, output **store.Object) (err error) {
	if *output == nil && !e.inline {
		if *output, err = e.life.store.Adopt(frame.Inline); err != nil {
			return err
		}
	}
	var batch *batching.Batch
	if *output == nil {
		batch, err = batching.Decode(frame.Inline)
	} else {
		batch, err = (*output).Batch()
	}
	if err != nil {
		return err
	}
	summarize(metrics, batch, e.call.Summarize)
	if e.call.Digest {
		addDigests(result, batch)
	}
	if e.call.Cast != "" {
		if batch, err = e.cast(batch, output); err != nil {
			return err
		}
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

func (e *execution) cast(batch *batching.Batch, output **store.Object) (*batching.Batch, error) {
	batch, err := batch.Cast(batching.DType(e.call.Cast))
	if err != nil {
		return nil, err
	}
	frame, err := batch.Frame()
	if err != nil {
		return nil, err
	}
	narrowed, err := e.life.store.Allocate(frame.Size())
	if err != nil {
		return nil, err
	}
	frame.AppendTo(narrowed.Bytes()[:0])
	store.Release(*output)
	*output = narrowed
	return narrowed.Batch()
}

// summarize reports each score, flag and token list under its name in the
// pipeline, so that reward/mean exists whatever computed the reward.
func summarize(metrics *metricsreduce.Set, batch *batching.Batch, names map[string]string) {
	for stored, name := range names {
		column, _ := batch.Column(stored)
		if typ := column.Type(); typ.Kind == batching.Ragged && !typ.DType.IsFloat() {
			total := 0
			for _, length := range column.Lengths() {
				total += length
			}
			metrics.Mean(name+"/length", float64(total)/float64(column.Len()), float64(column.Len()))
		}
		values, _ := batching.AsScalars[float64](column) // any other column has no summary
		mean, std, lowest, highest := name+"/mean", name+"/std", name+"/min", name+"/max"
		for _, value := range values {
			metrics.Mean(mean, value, 1)
			if column.Type().DType != batching.Bool {
				metrics.Std(std, value)
				metrics.Min(lowest, value)
				metrics.Max(highest, value)
			}
		}
	}
}

func addDigests(result *rpc.Result, weights *batching.Batch) {
	if result.Digests == nil {
		result.Digests = make(map[string][]byte)
	}
	for _, name := range weights.Names() {
		column, _ := weights.Column(name)
		hash := sha256.New()
		fmt.Fprintf(hash, "%s%v", column.Type().DType, column.Type().Shape)
		hash.Write(column.Data())
		result.Digests[name] = hash.Sum(nil)
	}
}
