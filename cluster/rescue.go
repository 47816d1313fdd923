package cluster

import (
	"maps"
	"slices"
	"sync"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// rescue is what an operation needs in case its results must leave a draining worker. The operation's lock guards it.
type rescue struct {
	// copies are the frames that have been brought into this process.
	copies map[*rpc.StoredFrame]*batching.Batch
	// readers are those who have begun to read since the last copy was made.
	readers *sync.WaitGroup
}

// storedResult is a result with frames in its worker's store.
type storedResult struct {
	op     *operation
	result *rpc.Result
}

// keep notes a result that the worker holds. The caller holds the operation's lock.
func (s *session) keep(call uint64, op *operation, result *rpc.Result) {
	if op.rescue == nil {
		op.rescue = &rescue{readers: new(sync.WaitGroup)}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stored[call] = storedResult{op, result}
}

// rescue copies results into this process, and returns once nothing reads them from the worker any more.
func (s *session) rescue(wanted func(*operation) bool) {
	s.rescuing.Lock()
	defer s.rescuing.Unlock()
	s.mu.Lock()
	stored := slices.Collect(maps.Values(s.stored))
	s.mu.Unlock()
	var readers []*sync.WaitGroup
	for _, each := range stored {
		for _, frame := range each.result.Frames {
			if !wanted(each.op) || frame.Frame.GetSegment() == nil || each.op.rescued(frame) != nil {
				continue
			}
			// After a failure, it was released meanwhile or its next reader will be told.
			if batch, err := s.client.download(s.client.ctx, frame.Frame.Segment.Decode()); err == nil {
				readers = append(readers, each.op.replace(frame, batch))
			}
		}
	}
	for _, earlier := range readers {
		earlier.Wait()
	}
}

// replace returns the readers who may not know of the copy.
func (op *operation) replace(frame *rpc.StoredFrame, copied *batching.Batch) (earlier *sync.WaitGroup) {
	op.mu.Lock()
	defer op.mu.Unlock()
	r := op.rescue
	if r.copies == nil {
		r.copies = make(map[*rpc.StoredFrame]*batching.Batch)
	}
	r.copies[frame], earlier, r.readers = copied, r.readers, new(sync.WaitGroup)
	return earlier
}

func (op *operation) rescued(frame *rpc.StoredFrame) *batching.Batch {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.rescue == nil {
		return nil
	}
	return op.rescue.copies[frame]
}

// read keeps the results where they are now, until Done is called. It returns nil if none is on a worker.
func (op *operation) read() *sync.WaitGroup {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.rescue == nil {
		return nil
	}
	op.rescue.readers.Add(1)
	return op.rescue.readers
}

// beginReading keeps the inputs where they are until the operation is done, unless it is already.
func (op *operation) beginReading(inputs []*operation) bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.over {
		return false
	}
	for _, input := range inputs {
		if read := input.read(); read != nil {
			op.reads = append(op.reads, read)
		}
	}
	return true
}
