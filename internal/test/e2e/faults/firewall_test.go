package faults_test

import (
	"io"
	"net"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

// forward passes connections on. Those that it has taken outlast the listener, as they would a new firewall rule.
func forward(t *testing.T, listener net.Listener, to string) {
	t.Helper()
	for {
		caller, err := listener.Accept()
		if err != nil {
			return
		}
		callee, err := new(net.Dialer).DialContext(t.Context(), "tcp", to)
		if err != nil {
			_ = caller.Close()
			continue
		}
		for _, ends := range [][2]net.Conn{{caller, callee}, {callee, caller}} {
			go func() {
				_, _ = io.Copy(ends[0], ends[1])
				_ = ends[0].Close()
			}()
		}
	}
}

func TestARunLeavesAWorkerThatTakesNoNewConnections(t *testing.T) {
	e := New(t)
	c := e.Cluster(1, 0)
	firewall, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	Must(t, err)
	defer firewall.Close()
	go forward(t, firewall, c.AddWorker("--advertise", firewall.Addr().String()).Addr)
	Await(t, "the worker to join", func() bool {
		status, code := c.Status()
		return code == 0 && len(status.Workers) == 1
	})

	Must(t, firewall.Close())
	p, _ := c.Submit("run", e.Pipeline(8, 2, "models: {maker: {actor: $Bulk, config: {width: 1}}}\nflow: [{call: maker.make}]\n"))
	c.Heads[0].AwaitLog("could not connect to its port")
	Contains(t, c.Heads[0].Stderr(), "connection refused")
	c.AddWorker()
	Contains(t, p.Expect(0).Stdout, "succeeded: 4 steps")
}
