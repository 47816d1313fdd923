package actor

import (
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// plumbing marks the goroutines that every actor has, which say nothing of where it is stuck.
var plumbing = []string{"actor.dumpStacksOnSignal", "os/signal.loop", "socket.(*Conn).writeQueued", "actor.(*host).receive", "socket.(*Conn).Receive"}

func dumpStacksOnSignal(to io.Writer) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		for range signals {
			buffer := make([]byte, 1<<20)
			stacks := slices.DeleteFunc(strings.Split(string(buffer[:runtime.Stack(buffer, true)]), "\n\n"), func(stack string) bool {
				return slices.ContainsFunc(plumbing, func(mark string) bool { return strings.Contains(stack, mark) })
			})
			_, _ = io.WriteString(to, strings.Join(stacks, "\n\n")+"\n")
		}
	}()
}
