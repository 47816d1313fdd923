//go:build !linux

package shm

import (
	"errors"
	"os"
)

func anonymousFile() (*os.File, error) {
	file, err := os.CreateTemp("", "callboard")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
