//go:build !linux

package link

import (
	"errors"
	"net"
)

func listenAbstract(string) (*net.UnixListener, error) { return nil, errors.ErrUnsupported }

func checkSameUser(*net.UnixConn) error { return errors.ErrUnsupported }
