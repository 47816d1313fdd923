package batching

import "unsafe"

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
