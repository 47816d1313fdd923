package actor

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/quietio"
	"github.com/callboard/callboard/internal/base/wire/socket"
)

// Main serves the program's actors to the worker that started it, and exits.
func Main() {
	MainIfRequested()
	fmt.Fprintf(os.Stderr, "%s holds Callboard actors, which a worker starts. Name it in a pipeline, as in\n  actor: \"exec:%[1]s:TYPE\"\n", os.Args[0])
	os.Exit(2)
}

// MainIfRequested is [Main] for a program that is both a driver and its actors.
// Call it first. It returns at once unless a worker started this process.
func MainIfRequested() {
	if os.Getenv(wire.ActorEnv) == "" {
		return
	}
	if err := serveInherited(); err != nil {
		fmt.Fprintln(os.Stderr, "callboard:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// signals keeps those that have come. Each may have killed a program that the actor was waiting for.
var signals = make(chan os.Signal, 64)

func serveInherited() error {
	// The actor's own children are not actors.
	if err := os.Unsetenv(wire.ActorEnv); err != nil {
		return err
	}
	// A signal to the whole job is the head's to act on, which needs this process in order to save.
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	syscall.CloseOnExec(wire.SocketFD)
	syscall.CloseOnExec(wire.StacksFD)
	dumpStacksOnSignal(os.NewFile(wire.StacksFD, "stacks"))
	quietio.KeepWatch()
	conn, err := socket.New(os.NewFile(wire.SocketFD, "worker"))
	if err != nil {
		return fmt.Errorf("opening the socket to the worker: %w", err)
	}
	return newHost(conn).serve()
}
