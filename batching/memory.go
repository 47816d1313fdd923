package batching

import (
	"runtime"
	"sync"
	"unsafe"
)

// Columns are reinterpreted in place, which assumes a little-endian machine.

func bytesOf[T any](values []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(zero)))
}

func elementsOf[T any](data []byte) []T {
	if len(data) == 0 {
		return []T{}
	}
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(zero)))
}

// alloc returns zeroed memory that is aligned for every element type.
func alloc(size int) []byte {
	return bytesOf(make([]uint64, (size+7)/8))[:size:size]
}

// aligned returns data, or a copy if elements of this size cannot be read in place.
func aligned(data []byte, size int) []byte {
	if size <= 1 || uintptr(unsafe.Pointer(unsafe.SliceData(data)))%uintptr(size) == 0 {
		return data
	}
	return append(alloc(len(data))[:0], data...)
}

func startsIn(part, whole []byte) bool {
	return uintptr(unsafe.Pointer(unsafe.SliceData(part)))-uintptr(unsafe.Pointer(unsafe.SliceData(whole))) < uintptr(len(whole))
}

// copyLarge shares a large copy among cores, as one alone cannot use the memory's bandwidth.
func copyLarge(to, from []byte) {
	const leastPerCore, mostCores = 4 << 20, 8
	if len(from) < 2*leastPerCore {
		copy(to, from)
		return
	}
	cores := min(len(from)/leastPerCore, runtime.GOMAXPROCS(0), mostCores)
	var copying sync.WaitGroup
	for i := range cores {
		start, end := len(from)*i/cores, len(from)*(i+1)/cores
		copying.Go(func() { copy(to[start:end], from[start:end]) })
	}
	copying.Wait()
}
