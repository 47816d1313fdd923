package wire

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// Short names for the failure codes.
const (
	Internal     = Failure_CODE_INTERNAL
	User         = Failure_CODE_USER
	Invalid      = Failure_CODE_INVALID
	ActorDied    = Failure_CODE_ACTOR_DIED
	InputLost    = Failure_CODE_INPUT_LOST
	Stale        = Failure_CODE_STALE
	WrongVersion = Failure_CODE_WRONG_VERSION
	Cancelled    = Failure_CODE_CANCELLED
	Deadline     = Failure_CODE_DEADLINE
	Exhausted    = Failure_CODE_EXHAUSTED
	PeerLost     = Failure_CODE_PEER_LOST
	Unavailable  = Failure_CODE_UNAVAILABLE
)

// Failf returns a typed failure.
func Failf(code Failure_Code, format string, args ...any) *Failure {
	return &Failure{Code: code, Message: Text(fmt.Sprintf(format, args...))}
}

// Text makes s fit for a string field, which protobuf refuses to send unless it is UTF-8.
func Text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// Error lets a failure travel as an error and keep its code.
func (f *Failure) Error() string { return f.GetMessage() }

// Err returns f as an error, which is nil if f is.
func (f *Failure) Err() error {
	if f == nil {
		return nil
	}
	return f
}

// AsFailure returns err as a failure, with the code of the failure that it
// wraps, or else with the fallback. It returns nil for nil.
func AsFailure(err error, fallback Failure_Code) *Failure {
	if err == nil {
		return nil
	}
	failure := Failf(fallback, "%v", err)
	if typed, ok := errors.AsType[*Failure](err); ok {
		failure.Code, failure.Detail, failure.Key, failure.Raised = typed.Code, typed.Detail, typed.Key, typed.Raised
	} else if errors.Is(err, context.Canceled) && fallback != User {
		failure.Code = Cancelled
	}
	return failure
}
