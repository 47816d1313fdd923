package openai

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/callboard/callboard/actor"
)

const (
	loopback             = "127.0.0.1"
	hostField, portField = "{{host}}", "{{port}}"

	probeInterval = 50 * time.Millisecond
	// probeTimeout is long, since a probe may have the server compute its first token.
	probeTimeout = time.Minute
	// stopGrace is less than the worker gives an actor to close.
	stopGrace = 3 * time.Second
)

// launch says how to start a server.
type launch struct {
	command, env   []string
	readyPath, key string
}

// server is a child process. The worker ends it, and all that it has started, when the actor ends.
type server struct {
	root string
	stop func()
}

func checkCommand(command []string) error {
	for _, field := range []string{hostField, portField} {
		if !slices.ContainsFunc(command, func(arg string) bool { return strings.Contains(arg, field) }) {
			return fmt.Errorf(`command must tell the server where to listen, as in [..., --host, "%s", --port, "%s"]; it has no %s`, hostField, portField, field)
		}
	}
	return nil
}

// serve starts a server and waits until it is ready, for as long as the model's start_timeout allows.
func (m *Model) serve(ctx context.Context, l launch) error {
	port, err := actor.LeasePort(ctx)
	if err != nil {
		return err
	}
	fields := strings.NewReplacer(hostField, loopback, portField, strconv.Itoa(port))
	args := make([]string, len(l.command))
	for i, arg := range l.command {
		args[i] = actor.Locate(ctx, fields.Replace(arg))
	}
	stop, err := startChild(args, l.env, actor.Logger(ctx))
	if err != nil {
		return actor.Invalid(fmt.Errorf("cannot start the server: %w; install it on the workers, or give its path in command", err))
	}
	m.server = &server{root: "http://" + net.JoinHostPort(loopback, strconv.Itoa(port)), stop: stop}
	m.client = m.newClient(m.server.root+"/v1", l.key)
	actor.Logger(ctx).Info("waiting for the server", zap.String("command", m.client.redact(strings.Join(args, " "))), zap.String("ready", m.server.root+l.readyPath))
	if err := m.awaitReady(ctx, l.readyPath); err != nil {
		stop()
		return err
	}
	actor.Logger(ctx).Info("the server is ready")
	return nil
}

// startChild ends this process if the child ends before stop is called. The
// run then reports the end of the log, and starts both again.
func startChild(args, env []string, log *zap.Logger) (stop func(), _ error) {
	wanted, cancel := context.WithCancel(context.Background())
	child := exec.CommandContext(wanted, args[0], args[1:]...)
	child.Env, child.Stdout, child.Stderr = append(os.Environ(), env...), os.Stdout, os.Stderr
	child.Cancel, child.WaitDelay = func() error { return child.Process.Signal(syscall.SIGTERM) }, stopGrace
	if err := child.Start(); err != nil {
		cancel()
		return nil, err
	}
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		if _ = child.Wait(); wanted.Err() == nil {
			log.Error("the server has ended, so its actor does too", zap.Stringer("how", child.ProcessState))
			os.Exit(1)
		}
	}()
	return func() {
		cancel()
		<-gone
	}, nil
}

func (m *Model) awaitReady(ctx context.Context, path string) error {
	// A wrong path would otherwise show only as a start that takes too long.
	var told string
	for {
		probe, cancel := context.WithTimeout(ctx, probeTimeout)
		err := m.client.send(probe, http.MethodGet, m.server.root+path, nil, nil)
		cancel()
		if err == nil {
			return nil
		}
		if err.Error() != told {
			told = err.Error()
			actor.Logger(ctx).Info("the server is not ready yet", zap.Error(err))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(probeInterval):
		}
	}
}

// control calls one of a started server's own endpoints, once.
func (m *Model) control(ctx context.Context, path string, request any) error {
	// Most answer with nothing, but some report a failure with the status 200.
	var answer any
	if err := m.client.send(ctx, http.MethodPost, m.server.root+path, request, &answer); err != nil {
		return err
	}
	if fields, _ := answer.(map[string]any); fields["success"] == false {
		return fmt.Errorf("%s failed: %.500v", path, fields)
	}
	return nil
}
