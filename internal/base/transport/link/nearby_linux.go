package link

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// listenAbstract opens a socket that has no file to leave behind.
func listenAbstract(name string) (*net.UnixListener, error) {
	return net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: name})
}

func checkSameUser(peer *net.UnixConn) error {
	raw, err := peer.SyscallConn()
	if err != nil {
		return err
	}
	var who *unix.Ucred
	if err := raw.Control(func(fd uintptr) { who, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); err != nil {
		return err
	}
	if who == nil || int(who.Uid) != os.Geteuid() {
		return errors.New("the other end belongs to another user")
	}
	return nil
}
