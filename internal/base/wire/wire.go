// Package wire holds the messages between a worker and its actors, and turns
// views into them and back.
package wire

import (
	"errors"
	"os"
)

// An actor process inherits these from its worker.
const (
	// ActorEnv is set in a process that was started to be an actor.
	ActorEnv = "CALLBOARD_ACTOR"
	// SocketFD is the Unix socket to the worker.
	SocketFD = 3
	// StacksFD is a pipe that the actor writes its stacks to on SIGUSR1.
	StacksFD = 4
)

// CheckNotAnActor keeps a driver that was started as its own actor from starting itself again and again.
func CheckNotAnActor() error {
	if os.Getenv(ActorEnv) != "" {
		return errors.New("this program was started as an actor, but runs as a driver; call actor.MainIfRequested first in main, or in TestMain")
	}
	return nil
}

// MaxInline is the largest frame that travels inside a message. Up to about
// this size, copying costs less than asking for a segment.
const MaxInline = 4 << 10

// The parts of an actor that can be offloaded.
const (
	WeightsPart   = "weights"
	OptimizerPart = "optimizer"
	CachePart     = "cache"
)
