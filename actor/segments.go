package actor

import (
	"fmt"
	"os"
	"sync"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/shm"
	"github.com/callboard/callboard/internal/wire"
)

// segments holds the store's segments that this process was given. Mappings
// outlast a segment's reuse, because faulting pages in costs more than copying them.
type segments struct {
	mu   sync.Mutex
	byID map[uint64]*segment
}

type segment struct {
	file               *os.File
	capacity           int
	readOnly, writable []byte
}

func (s *segments) add(message *wire.SegmentFile, file *os.File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil {
		s.byID = make(map[uint64]*segment)
	}
	s.byID[message.Id] = &segment{file: file, capacity: int(message.Capacity)}
}

func (s *segments) remove(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seg := s.byID[id]; seg != nil {
		shm.Unmap(seg.readOnly)
		shm.Unmap(seg.writable)
		_ = seg.file.Close()
		delete(s.byID, id)
	}
}

func (s *segments) memory(id uint64, size int, writable bool) (memory []byte, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seg := s.byID[id]
	if seg == nil || size > seg.capacity {
		return nil, fmt.Errorf("the worker did not pass a segment %d of %d bytes", id, size)
	}
	mapping := &seg.readOnly
	if writable {
		mapping = &seg.writable
	}
	if *mapping == nil {
		if *mapping, err = shm.Map(seg.file, seg.capacity, writable); err != nil {
			return nil, err
		}
	}
	return (*mapping)[:size:size], nil
}

// decode reads frames in place.
func (s *segments) decode(frames []*wire.Frame) ([]*batching.Batch, error) {
	batches := make([]*batching.Batch, len(frames))
	for i, frame := range frames {
		data := frame.Inline
		var err error
		if data == nil {
			if data, err = s.memory(frame.GetSegment().GetId(), int(frame.Size), false); err != nil {
				return nil, err
			}
		}
		if batches[i], err = batching.Decode(data); err != nil {
			return nil, err
		}
	}
	return batches, nil
}
