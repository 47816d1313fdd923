package simulation

import (
	"encoding/binary"
	"encoding/json"
	"slices"

	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/metricsreduce"
)

// update is a training model's state, with all that it has learned from. Nil is the state after set-up.
type update struct {
	previous *update
	step     int64
	hash     uint64
	// rows and groups are the ids of what this step trained on.
	rows, groups []uint64
}

func (u *update) version() int64 {
	if u == nil {
		return 0
	}
	return u.step
}

func (u *update) value() uint64 {
	if u == nil {
		return 0
	}
	return u.hash
}

// perform reads what the call needs of the other ranks. The function that it returns is the rest of the call.
func (e *execution) perform(guests []guest) func() *rpc.Result {
	p, invocation := e.process, e.Invocation
	var next *update
	switch {
	case e.Mutates:
		next = e.learn(guests)
	case invocation.Channel != nil:
		next = guests[slices.IndexFunc(guests, func(g guest) bool { return g.execution.Invocation.Channel.Index == 0 })].state
	}
	return func() *rpc.Result {
		switch invocation.Operation {
		case wire.Operation_OPERATION_METHOD:
			if e.Mutates {
				p.state = next
				return &rpc.Result{Metrics: e.report([]uint64{next.hash})}
			}
			return e.compute()
		case wire.Operation_OPERATION_SAVE:
			e.folder.write(invocation.Checkpoint.Dir, p.actor.Start.Identity.Rank, p.state)
		case wire.Operation_OPERATION_EXPORT_WEIGHTS:
			return e.export()
		case wire.Operation_OPERATION_IMPORT_WEIGHTS:
			p.state, p.hasImported = e.inputs[0].weights, true
		case wire.Operation_OPERATION_RECEIVE_WEIGHTS:
			p.state, p.hasImported = next, true
		case wire.Operation_OPERATION_OFFLOAD:
			p.resident &^= partsOf(invocation.Parts)
			p.hasImported = p.hasImported && p.resident&weights != 0
		}
		return nil
	}
}

// rowHashes returns, for each row, a hash of its id, its inputs and the weights.
func (e *execution) rowHashes() []uint64 {
	input := e.Invocation.Input
	hashes := make([]uint64, len(input.RowIds))
	for row, id := range input.RowIds {
		hashes[row] = seed.Mix(seed.Mix(e.Invocation.Seed, id, e.process.state.value()), e.answers...)
	}
	for _, column := range input.Columns {
		row := 0
		for span := range slices.Chunk(column.Spans, wire.SpanFields) {
			for n := range span[3] {
				hashes[row] = seed.Mix(hashes[row], e.inputs[span[0]].values[span[1]+n*span[2]])
				row++
			}
		}
	}
	return hashes
}

func (e *execution) learn(guests []guest) *update {
	next := &update{previous: e.process.state, step: e.Invocation.Step}
	for _, g := range guests {
		if invocation := g.execution.Invocation; !invocation.Filler && g.actor.Start.Actor.Rank == 0 {
			next.hash += seed.Mix(0, g.execution.rowHashes()...)
			next.rows, next.groups = append(next.rows, invocation.Input.RowIds...), append(next.groups, invocation.Input.GroupIds...)
		}
	}
	return next
}

// skip is a step with no rows left, which changes no weights.
func (e *execution) skip() {
	if p := e.process; !e.finished {
		e.checkVersions(p)
		p.state = &update{previous: p.state, step: e.Invocation.Step, hash: p.state.value()}
		e.finish(nil, nil)
	}
}

func (e *execution) compute() *rpc.Result {
	result := &rpc.Result{}
	var values []uint64
	switch e.Invocation.Method {
	case "read":
		var records [][]uint64
		if err := json.Unmarshal(e.Invocation.Values, &records); err != nil {
			panic(err)
		}
		values = records[0]
	case "log":
		return result
	case "expand":
		for row, hash := range e.rowHashes() {
			for child := range e.children(e.Invocation.Input.RowIds[row]) {
				values, result.Parents = append(values, hash+uint64(child)), append(result.Parents, uint32(row))
			}
		}
	case "score", "after", "report":
		values = e.rowHashes()
		result.Metrics = e.report(values)
	default:
		values = e.rowHashes()
	}
	for row, group := range e.Invocation.Input.GetGroupIds() {
		if e.MayDrop && e.unfit(group) {
			result.Dropped = &wire.Dropped{Rows: append(result.Dropped.GetRows(), uint32(row)), Reason: "it is too long"}
		}
	}
	for row, value := range values {
		if e.Until != "" && value%2 == 0 {
			result.Ended = append(result.Ended, uint32(row))
		}
	}
	stored := e.keep(&frame{values: values})
	column := &rpc.ColumnLayout{Name: e.Invocation.Method, Type: wire.EncodeType(tokens)}
	for _, value := range values {
		column.Lengths = append(column.Lengths, 1+value%7)
	}
	stored.Rows, stored.Columns = uint32(len(values)), []*rpc.ColumnLayout{column}
	result.Frames = []*rpc.StoredFrame{stored}
	return result
}

// report makes a metric whose last digits depend on the order in which it is reduced.
func (e *execution) report(values []uint64) []byte {
	if e.Actor.Rank > 0 || e.Invocation.Filler {
		return nil
	}
	var metrics metricsreduce.Set
	for _, value := range values {
		metrics.Sum(e.Id.Stage, float64(value%1000)/7)
	}
	return must(metrics.MarshalJSON())
}

func (e *execution) export() *rpc.Result {
	p := e.process
	if p.actor.Start.Identity.Rank > 0 {
		return nil
	}
	result := &rpc.Result{Frames: []*rpc.StoredFrame{e.keep(&frame{weights: p.state})}}
	if e.checkRoom(); e.Digest {
		result.Digests = map[string][]byte{"weights": binary.AppendUvarint(nil, p.state.value())}
		e.finals[p.model.Name] = p.state
	}
	return result
}
