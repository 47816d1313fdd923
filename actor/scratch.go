package actor

import "sync"

// leastScratchBytes is the size from which fresh memory, with the collections that it causes, costs more than gathering rows into it.
const leastScratchBytes = 64 << 10

var spareScratch sync.Pool

// scratch is the memory that a call's scattered rows are gathered into. Like a segment, it is reused after the call.
type scratch struct{ lent []*[]byte }

func (s *scratch) allocate(size int) []byte {
	if size < leastScratchBytes {
		return make([]byte, size)
	}
	memory, _ := spareScratch.Get().(*[]byte)
	if memory == nil || len(*memory) < size {
		memory = new(make([]byte, size+size/8)) // room for a ragged column's next size
	}
	s.lent = append(s.lent, memory)
	return (*memory)[:size:size]
}

func (s *scratch) recycle() {
	for _, memory := range s.lent {
		spareScratch.Put(memory)
	}
	s.lent = nil
}
