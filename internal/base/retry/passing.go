package retry

import (
	"errors"
	"slices"
	"syscall"
)

// passing are the errors that network file systems give while a server is away. python/callboard/_errors.py has the same.
var passing = []error{syscall.EIO, syscall.ESTALE, syscall.ETIMEDOUT, syscall.ENOTCONN, syscall.EHOSTDOWN, syscall.ESHUTDOWN}

// Passing reports whether err is one of storage that tends to go away by itself.
func Passing(err error) bool {
	return slices.ContainsFunc(passing, func(errno error) bool { return errors.Is(err, errno) })
}
