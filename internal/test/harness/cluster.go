package harness

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/callboard/callboard/cluster"
)

// Node is a head or a worker of a test cluster.
type Node struct {
	Addr string
	// Process is the latest one started.
	*Process
	// Flags are added when it is started.
	Flags   []string
	DataDir string

	cluster *Cluster
	head    bool
	host    int
}

// Cluster is heads and workers as separate processes, each on an address of its own.
type Cluster struct {
	*Env
	Heads, Workers []*Node

	subnet  string
	hosts   int
	network *network
	// headFlags are for each of the first heads.
	headFlags []string
}

// Cluster starts a cluster on loopback addresses, and waits until it is healthy. The flags are for each worker.
func (e *Env) Cluster(heads, workers int, flags ...string) *Cluster {
	e.T.Helper()
	c := e.loopbackCluster()
	c.start(heads, workers, flags)
	return c
}

// WatchedCluster is a Cluster whose heads serve their dashboards.
func (e *Env) WatchedCluster(heads, workers int) *Cluster {
	e.T.Helper()
	c := e.loopbackCluster()
	c.headFlags = []string{"--http", "0"}
	c.start(heads, workers, nil)
	return c
}

// With a subnet to itself, a cluster can use fixed ports, and restart on them.
func (e *Env) loopbackCluster() *Cluster {
	return &Cluster{Env: e, subnet: fmt.Sprintf("127.%d.%d", 1+rand.N(254), rand.N(255))}
}

func (c *Cluster) start(heads, workers int, flags []string) {
	c.T.Helper()
	for range heads {
		c.Heads = append(c.Heads, c.newNode(true))
	}
	for _, head := range c.Heads {
		head.Flags = append([]string{"--peers", c.Addresses()}, c.headFlags...)
		head.Start()
	}
	for range workers {
		c.AddWorker(flags...)
	}
	c.AwaitHealthy()
}

func (c *Cluster) newNode(head bool) *Node {
	c.hosts++
	n := &Node{cluster: c, head: head, host: c.hosts, Addr: fmt.Sprintf("%s.%d:7401", c.subnet, c.hosts), DataDir: c.Path(fmt.Sprint("node-", c.subnet, ".", c.hosts))}
	if c.network != nil {
		c.network.addHost(n.host)
	}
	return n
}

// AddWorker starts one more worker, without waiting for it.
func (c *Cluster) AddWorker(flags ...string) *Node {
	worker := c.newNode(false)
	worker.Flags, c.Workers = flags, append(c.Workers, worker)
	worker.Start()
	return worker
}

// AddHead starts one more head, which joins the others.
func (c *Cluster) AddHead() *Node {
	head := c.newNode(true)
	head.Flags = []string{"--join", c.Addresses()}
	c.Heads = append(c.Heads, head)
	head.Start()
	return head
}

// Start starts the node's process, on the data folder that it had.
func (n *Node) Start() {
	c := n.cluster
	command := []string{c.Binary("./cmd/worker"), "--head", c.Addresses()}
	if n.head {
		command = []string{c.Binary("./cmd/head"), "serve"}
	}
	listen := n.Addr
	if c.network != nil {
		listen = ":7401" // so that the node has to work out its own address
	}
	n.Process = c.Start(slices.Concat(c.network.enter(n.host), command, []string{"--listen", listen, "--data-dir", n.DataDir}, n.Flags)...)
}

// Addresses returns the heads as --head takes them.
func (c *Cluster) Addresses() string {
	var addresses []string
	for _, head := range c.Heads {
		addresses = append(addresses, head.Addr)
	}
	return strings.Join(addresses, ",")
}

// Options returns what the Go SDK needs to connect.
func (c *Cluster) Options() cluster.Options {
	return cluster.Options{Heads: strings.Split(c.Addresses(), ","), Token: c.Token}
}

// StartClient starts one of the head's subcommands as a client of this cluster.
func (c *Cluster) StartClient(subcommand string, args ...string) *Process {
	c.T.Helper()
	return c.Start(slices.Concat(c.network.enter(clientHost), []string{c.Binary("./cmd/head"), subcommand, "--head", c.Addresses()}, args)...)
}

// Client is StartClient, and fails the test unless the command exits with this code.
func (c *Cluster) Client(code int, subcommand string, args ...string) Result {
	c.T.Helper()
	return c.StartClient(subcommand, args...).Expect(code)
}

// Submit starts "head submit" into a folder of this name, and returns without waiting.
func (c *Cluster) Submit(out, file string, args ...string) (*Process, Folder) {
	c.T.Helper()
	return c.StartClient("submit", append([]string{file, "--out", c.Path(out)}, args...)...), c.Folder(out)
}

// Status runs "head status --json", and also returns its exit code.
func (c *Cluster) Status() (status cluster.Status, code int) {
	c.T.Helper()
	p := c.StartClient("status", "--json")
	result := p.Wait()
	p.forget()
	if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil {
		c.T.Fatalf("head status: %v\n%s%s", err, result.Stdout, result.Stderr)
	}
	return status, result.Code
}

// AwaitStatus waits for a status that satisfies holds, and returns it.
func (c *Cluster) AwaitStatus(what string, holds func(cluster.Status) bool) (status cluster.Status) {
	c.T.Helper()
	Await(c.T, what, func() bool {
		status, _ = c.Status()
		return holds(status)
	})
	return status
}

// AwaitHealthy waits until all heads and workers have joined.
func (c *Cluster) AwaitHealthy() cluster.Status {
	c.T.Helper()
	return c.AwaitStatus("a healthy cluster", func(s cluster.Status) bool {
		return s.State == cluster.Healthy && len(s.Heads) == len(c.Heads) && len(s.Workers) == len(c.Workers)
	})
}

// Node returns the head or worker at an address.
func (c *Cluster) Node(addr string) *Node {
	nodes := slices.Concat(c.Heads, c.Workers)
	return nodes[slices.IndexFunc(nodes, func(n *Node) bool { return n.Addr == addr })]
}

// Leader waits until there is one, and returns it.
func (c *Cluster) Leader() *Node {
	c.T.Helper()
	leads := func(head cluster.HeadStatus) bool { return head.Leader }
	status := c.AwaitStatus("a leader", func(s cluster.Status) bool { return slices.ContainsFunc(s.Heads, leads) })
	return c.Node(status.Heads[slices.IndexFunc(status.Heads, leads)].Addr)
}

// Actors waits until the cluster has actors and all are ready, and returns them.
func (c *Cluster) Actors() []cluster.ActorStatus {
	c.T.Helper()
	return c.AwaitStatus("all actors to be ready", func(s cluster.Status) bool {
		return len(s.Actors) > 0 && !slices.ContainsFunc(s.Actors, func(a cluster.ActorStatus) bool { return a.PID == 0 })
	}).Actors
}

// Actor returns rank 0 of a model's replica, once all actors are ready.
func (c *Cluster) Actor(model string, replica int) cluster.ActorStatus {
	c.T.Helper()
	actors := c.Actors()
	return actors[slices.IndexFunc(actors, func(a cluster.ActorStatus) bool { return a.Model == model && a.Replica == replica })]
}
