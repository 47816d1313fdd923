// Package shm makes and maps shared memory that has no name, so that the
// kernel frees it with its last holder, however that process ends.
package shm

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Create returns a file of size zeroed bytes in memory.
func Create(size int) (*os.File, error) {
	file, err := anonymousFile()
	if err != nil {
		return nil, fmt.Errorf("creating shared memory: %w", err)
	}
	if err := file.Truncate(int64(size)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Map maps the first size bytes of file.
func Map(file *os.File, size int, writable bool) ([]byte, error) {
	protection := unix.PROT_READ
	if writable {
		protection |= unix.PROT_WRITE
	}
	memory, err := unix.Mmap(int(file.Fd()), 0, size, protection, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes of shared memory: %w", size, err)
	}
	return memory, nil
}

// Unmap undoes Map. It does nothing for nil.
func Unmap(memory []byte) {
	if memory != nil {
		_ = unix.Munmap(memory) // fails only for memory that Map did not return
	}
}
