package actor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/callboard/callboard/actor/dispatch"
	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/shm"
	"github.com/callboard/callboard/internal/base/wire/socket"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// puppet is an actor whose methods run what a test gives it.
type puppet struct {
	Size int

	do       func(context.Context, *dispatch.Call) error
	imported []string
	closed   bool
}

// nextScript is what the next puppet to be set up will do.
var nextScript = make(chan func(context.Context, *dispatch.Call) error, 1)

func (p *puppet) Setup(context.Context) error {
	p.do = <-nextScript
	return nil
}

func (p *puppet) Close(context.Context) error {
	p.closed = true
	return nil
}

// ExportWeights reuses one buffer, for weights too small and large enough to have a frame each.
func (*puppet) ExportWeights(_ context.Context, yield func(Weight) error) error {
	buffer := make([]uint8, ownBucketBytes)
	for i, size := range []int{1, ownBucketBytes, 2} {
		buffer[0] = uint8(i)
		if err := yield(NewWeight(fmt.Sprint("w", i), []int{size}, buffer[:size])); err != nil {
			return err
		}
	}
	return nil
}

func (p *puppet) ImportWeights(_ context.Context, buckets iter.Seq[[]Weight]) error {
	for bucket := range buckets {
		for _, w := range bucket {
			p.imported = append(p.imported, fmt.Sprint(w.Name, w.Shape, must(WeightValues[uint8](w))[0]))
		}
	}
	return nil
}

func init() {
	invoke := func(ctx context.Context, self any, call *dispatch.Call) error { return self.(*puppet).do(ctx, call) }
	dispatch.Register(dispatch.Actor{Name: "puppet", New: func() any { return new(puppet) }, Concurrency: 2, Methods: []dispatch.Method{
		{Method: spec.Method{Name: "map", Takes: spec.AnyColumns, Returns: spec.AnyColumns}, Invoke: invoke},
		{Method: spec.Method{Name: "read"}, Invoke: invoke},
		{Method: spec.Method{Name: "write", Mutates: true}, Invoke: invoke},
	}})
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// worker plays the worker's end of a real socket.
type worker struct {
	conn     *socket.Conn
	host     *host
	served   chan error
	segments [][]byte
	released []uint64
	lastID   uint64
}

func connect(t *testing.T) *worker {
	ours, theirs, err := socket.FilePair()
	check(err)
	w := &worker{conn: must(socket.New(ours)), host: newHost(must(socket.New(theirs))), served: make(chan error, 1)}
	go func() {
		w.served <- w.host.serve()
		close(w.served)
	}()
	t.Cleanup(func() {
		w.conn.Close()
		check(<-w.served)
		w.host.conn.Close()
	})
	return w
}

func (w *worker) describe(identity *wire.Identity) *wire.Outcome {
	return w.call(&wire.Invocation{Operation: wire.Operation_OPERATION_DESCRIBE, Identity: identity})
}

func start(t *testing.T, do func(context.Context, *dispatch.Call) error) *worker {
	w := connect(t)
	nextScript <- do
	check(w.describe(&wire.Identity{Protocol: wire.Protocol, Actor: "puppet", WorldSize: 1}).Failure.Err())
	check(w.call(&wire.Invocation{Operation: wire.Operation_OPERATION_SETUP}).Failure.Err())
	return w
}

// stop closes the socket, and returns the actor once it has ended.
func (w *worker) stop() *puppet {
	w.conn.Close()
	check(<-w.served)
	return w.host.self.(*puppet)
}

func (w *worker) send(invocation *wire.Invocation) uint64 {
	w.lastID++
	invocation.Id = w.lastID
	check(w.conn.Send(&wire.ToActor{Message: &wire.ToActor_Invoke{Invoke: invocation}}))
	return invocation.Id
}

func (w *worker) call(invocation *wire.Invocation) *wire.Outcome {
	w.send(invocation)
	return w.outcome()
}

func (w *worker) outcome() *wire.Outcome {
	for {
		var message wire.FromActor
		check(w.conn.Receive(&message))
		switch m := message.Message.(type) {
		case *wire.FromActor_Outcome:
			return m.Outcome
		case *wire.FromActor_Release:
			w.released = append(w.released, m.Release)
		case *wire.FromActor_Ask:
			granted := &wire.Grant{Id: m.Ask.Id, Segment: w.allocate(int(m.Ask.GetAllocate()))}
			check(w.conn.Send(&wire.ToActor{Message: &wire.ToActor_Grant{Grant: granted}}))
		}
	}
}

func (w *worker) allocate(size int) *wire.Segment {
	file := must(shm.Create(size))
	defer file.Close()
	id := uint64(len(w.segments))
	w.segments = append(w.segments, must(shm.Map(file, size, true)))
	check(w.conn.SendFile(&wire.ToActor{Message: &wire.ToActor_Map{Map: &wire.SegmentFile{Id: id, Capacity: uint64(size)}}}, file))
	return &wire.Segment{Id: id}
}

// mapOver returns a call of "map" on a column x that is in shared memory.
func (w *worker) mapOver(values []int32) *wire.Invocation {
	batch := must(batching.New(map[string]batching.Column{"x": batching.FromScalars(values)}))
	frame := must(batch.Frame())
	stored := &wire.Frame{Segment: w.allocate(frame.Size()), Size: uint64(frame.Size())}
	frame.AppendTo(w.segments[stored.Segment.Id][:0])
	layout, _ := batch.Layout("x")
	view := must(batching.NewView(batching.Segment{}, batch.Rows(), map[string]batching.Layout{"x": layout}))
	input, frames := wire.EncodeView(view, func(batching.Segment) *wire.Frame { return stored })
	return &wire.Invocation{Method: "map", Input: input, Frames: frames}
}

func valuesOf(batch *batching.Batch) []int32 {
	column, _ := batch.Column("x")
	return must(batching.AsScalars[int32](column))
}

func TestDescribe(t *testing.T) {
	w := connect(t)
	otherRelease := "|the worker is Callboard 9.1.0 (protocol 9), and this actor was built with " + wire.ThisBuild().String()
	for want, identity := range map[string]*wire.Identity{
		otherRelease:                 {Protocol: 9, Release: "9.1.0", Actor: "puppet"},
		`|there is no actor "pupet"`: {Protocol: wire.Protocol, Actor: "pupet"},
		"config.size|":               {Protocol: wire.Protocol, Actor: "puppet", Config: []byte(`{"size": []}`)},
		"stages.0|the method read":   {Protocol: wire.Protocol, Actor: "puppet", Stages: []*wire.StageArgs{{Method: "read", Args: []byte(`{"a": 1}`)}}},
	} {
		if f := w.describe(identity).Failure; f.GetCode() != wire.Invalid || !strings.HasPrefix(f.Key+"|"+f.Message, want) {
			t.Errorf("got %q at %q, want %q", f.GetMessage(), f.GetKey(), want)
		}
	}
	var described spec.Actor
	check(json.Unmarshal(w.describe(&wire.Identity{Protocol: wire.Protocol, Actor: "puppet"}).Value, &described))
	if !slices.Equal(described.Hooks, []spec.Hook{spec.ExportsWeights, spec.ImportsWeights}) || !described.Method("write").Mutates {
		t.Errorf("got %+v", described)
	}
}

func TestOutputsTravelInlineOrInASegment(t *testing.T) {
	w := start(t, func(ctx context.Context, call *dispatch.Call) error {
		dispatch.BatchCodec.Write(&call.Output, call.Input)
		Metrics(ctx).Sum("rows", float64(Current(ctx).Rows.Len()))
		return nil
	})
	for _, n := range []int{2, wire.MaxInline} {
		values := slices.Repeat([]int32{7}, n)
		outcome := w.call(w.mapOver(values))
		check(outcome.Failure.Err())
		data := outcome.Frames[0].Inline
		if n > 2 {
			data = w.segments[outcome.Frames[0].Segment.Id]
		}
		if !slices.Equal(valuesOf(must(batching.Decode(data))), values) || !strings.Contains(string(outcome.Metrics), fmt.Sprint(n)) {
			t.Errorf("%d rows came back changed, or with the metrics %s", n, outcome.Metrics)
		}
	}
	filler := w.mapOver([]int32{1})
	filler.Filler = true
	if outcome := w.call(filler); outcome.Failure != nil || len(outcome.Frames) > 0 {
		t.Errorf("a filler call gave %v", outcome)
	}
}

func TestFailuresLeaveTheActorServing(t *testing.T) {
	w := start(t, func(ctx context.Context, call *dispatch.Call) error {
		switch values := valuesOf(call.Input); values[0] {
		case 0:
			panic("boom")
		case 1:
			values[0] = 9
		case 2:
			call.Output.Set("y", batching.FromScalars([]int{1, 2}))
		case 3:
			Metrics(ctx).Sum("", 1)
		case 4:
			return errors.New("not UTF-8: \xff")
		}
		return nil
	})
	for i, want := range []string{"panic: boom", "inputs are read-only", "one value per row", "metrics: ", "not UTF-8"} {
		failure := w.call(w.mapOver([]int32{int32(i)})).Failure
		if failure.GetCode() != wire.User || !strings.Contains(failure.Message, want) || i < 2 && !strings.Contains(failure.Detail, "host_test.go") {
			t.Errorf("got %v, want %q\n%s", failure, want, failure.GetDetail())
		}
	}
}

func TestACallCanBeCancelled(t *testing.T) {
	started := make(chan struct{})
	w := start(t, func(ctx context.Context, _ *dispatch.Call) error {
		close(started)
		<-ctx.Done()
		return ctx.Err()
	})
	running, queued := w.send(&wire.Invocation{Method: "write"}), w.send(&wire.Invocation{Method: "write"})
	<-started
	for _, id := range []uint64{queued, running} {
		check(w.conn.Send(&wire.ToActor{Message: &wire.ToActor_Cancel{Cancel: id}}))
	}
	for range 2 {
		if failure := w.outcome().Failure; failure.GetCode() != wire.Cancelled {
			t.Errorf("got %v", failure)
		}
	}
}

func TestReadsOverlapAndAWriteRunsAlone(t *testing.T) {
	meet, state := make(chan struct{}), 0
	w := start(t, func(ctx context.Context, call *dispatch.Call) error {
		if string(call.Values) == "write" {
			state++
			return nil
		}
		select {
		case meet <- struct{}{}:
		case <-meet:
		case <-ctx.Done():
		}
		call.Result = state
		return nil
	})
	for _, method := range []string{"read", "read", "write", "read", "read"} {
		w.send(&wire.Invocation{Method: method, Values: []byte(method)})
	}
	var got []string
	for range 5 {
		got = append(got, string(w.outcome().Value))
	}
	if !slices.Equal(got, []string{"0", "0", "", "1", "1"}) {
		t.Errorf("got %q", got)
	}
}

func TestRetainedInputsAreReleasedOnce(t *testing.T) {
	releases := make(chan func(), 1)
	w := start(t, func(ctx context.Context, call *dispatch.Call) error {
		if Retain(ctx)(); call.Input != nil {
			releases <- Retain(ctx)
		}
		return nil
	})
	kept := w.call(w.mapOver([]int32{1}))
	if w.call(&wire.Invocation{Method: "read"}).Retained || !kept.Retained || len(w.released) > 0 {
		t.Fatalf("retained is %v, with the releases %v", kept.Retained, w.released)
	}
	release := <-releases
	release()
	release()
	if w.call(&wire.Invocation{Method: "read"}); !slices.Equal(w.released, []uint64{kept.Id}) {
		t.Errorf("the releases are %v", w.released)
	}
}

func TestExportedWeightsImport(t *testing.T) {
	w := start(t, nil)
	exported := w.call(&wire.Invocation{Operation: wire.Operation_OPERATION_EXPORT_WEIGHTS})
	check(exported.Failure.Err())
	check(w.call(&wire.Invocation{Operation: wire.Operation_OPERATION_IMPORT_WEIGHTS, Frames: exported.Frames}).Failure.Err())
	if got, want := strings.Join(w.stop().imported, ", "), fmt.Sprintf("w1[%d] 1, w0[1] 0, w2[2] 2", ownBucketBytes); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAHookThatTheActorLacksIsRefused(t *testing.T) {
	if failure := start(t, nil).call(&wire.Invocation{Operation: wire.Operation_OPERATION_SAVE}).Failure; failure.GetCode() != wire.Invalid {
		t.Errorf("got %v", failure)
	}
}

func TestClosingTheSocketClosesTheActor(t *testing.T) {
	if !start(t, nil).stop().closed {
		t.Error("Close did not run")
	}
}
