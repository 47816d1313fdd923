package headclient

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"google.golang.org/grpc/status"
)

// Addresses returns the heads in list, or else in the environment, and makes sure that each is HOST:PORT.
func Addresses(list []string) (addresses []string, _ error) {
	if len(list) == 0 {
		list = strings.Split(os.Getenv(HeadsEnv), ",")
	}
	for _, address := range list {
		if address = strings.TrimSpace(address); address == "" {
			continue
		}
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" || strings.Contains(address, "/") {
			return nil, fmt.Errorf("the head %q is not of the form HOST:PORT", address)
		}
		addresses = append(addresses, address)
	}
	if len(addresses) == 0 {
		return nil, errors.New("no head is given; use --head HOST:PORT or set " + HeadsEnv)
	}
	return addresses, nil
}

// Plain returns a gRPC error without its decoration, and with its code intact. It returns any other as it is.
func Plain(err error) error {
	if s, ok := err.(interface{ GRPCStatus() *status.Status }); ok { // a wrapped one has been given words already
		return plainError{s.GRPCStatus()}
	}
	return err
}

type plainError struct{ status *status.Status }

func (e plainError) Error() string              { return e.status.Message() }
func (e plainError) GRPCStatus() *status.Status { return e.status }
