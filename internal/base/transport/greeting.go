package transport

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/callboard/callboard/internal/base/wire"
)

// A greeting is "callboard PROTOCOL RELEASE", filled up with spaces. Every release must read and write this form.
const greetingBytes = 96

// IncompatibleError means that a peer belongs to the cluster, but speaks another protocol. It is an [ErrRefused].
type IncompatibleError struct {
	Ours, Theirs wire.Build
}

func (e IncompatibleError) Error() string {
	return fmt.Sprintf("it is Callboard %s, and this program is %s; use releases with the same protocol", e.Theirs, e.Ours)
}

// Is lets [errors.Is] take it for [ErrRefused].
func (IncompatibleError) Is(target error) bool { return target == ErrRefused }

// greet has both ends of a new connection say which build they are. Both write
// first, so that both can tell why they hang up.
func greet(ctx context.Context, conn net.Conn, ours wire.Build) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	// If the peer has refused the certificate, it is the read that says so.
	_, writeErr := fmt.Fprintf(conn, "%-*.*s", greetingBytes, greetingBytes, fmt.Sprintf("callboard %d %s", ours.Protocol, ours.Release))
	greeting := make([]byte, greetingBytes)
	_, readErr := io.ReadFull(conn, greeting)
	if !stop() || readErr != nil || writeErr != nil {
		return cmp.Or(ctx.Err(), readErr, writeErr)
	}
	var theirs wire.Build
	if _, err := fmt.Sscanf(string(greeting), "callboard %d %s", &theirs.Protocol, &theirs.Release); err != nil {
		return fmt.Errorf("the peer is no Callboard process: it began with %q", strings.TrimSpace(string(greeting)))
	}
	if theirs.Protocol != ours.Protocol {
		return IncompatibleError{Ours: ours, Theirs: theirs}
	}
	return nil
}
