package harness

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

const (
	// Only the namespaces that a test makes can see this subnet.
	networkSubnet = "10.77.0"
	clientHost    = 250
)

// network is hosts in network namespaces of their own, joined by a bridge in one more.
type network struct {
	t    testing.TB
	name string
}

// NetworkCluster is like [Env.Cluster], with each node in its own network and
// IPC namespaces and with its own /dev/shm. It needs root and iproute2.
func (e *Env) NetworkCluster(heads, workers int, flags ...string) *Cluster {
	e.T.Helper()
	n := &network{t: e.T, name: "cb" + strings.ToLower(rand.Text()[:8])}
	n.addNamespace(n.name)
	n.ip("-n", n.name, "link", "add", "bridge", "up", "type", "bridge")
	n.addHost(clientHost)
	c := &Cluster{Env: e, subnet: networkSubnet, network: n}
	c.start(heads, workers, flags)
	return c
}

func (n *network) ip(args ...string) {
	n.t.Helper()
	if output, err := exec.Command("ip", args...).CombinedOutput(); err != nil {
		n.t.Fatalf("ip %s (which needs root and iproute2): %v\n%s", strings.Join(args, " "), err, output)
	}
}

func (n *network) addNamespace(name string) {
	n.ip("netns", "add", name)
	n.t.Cleanup(func() { n.ip("netns", "delete", name) })
}

func (n *network) namespace(host int) string { return fmt.Sprintf("%s-%d", n.name, host) }

func (n *network) addHost(host int) {
	namespace, port := n.namespace(host), fmt.Sprint("host", host)
	n.addNamespace(namespace)
	n.ip("-n", n.name, "link", "add", port, "up", "master", "bridge", "type", "veth", "peer", "name", "eth0", "netns", namespace)
	n.ip("-n", namespace, "address", "add", fmt.Sprintf("%s.%d/24", networkSubnet, host), "dev", "eth0")
	n.ip("-n", namespace, "link", "set", "eth0", "up")
	n.ip("-n", namespace, "link", "set", "lo", "up")
}

// enter returns what to put before a command to run it on a host. The command keeps the process id.
func (n *network) enter(host int) []string {
	if n == nil {
		return nil
	}
	return []string{"ip", "netns", "exec", n.namespace(host), "unshare", "--ipc", "--mount", "sh", "-c", `mount -t tmpfs tmpfs /dev/shm && exec "$@"`, "sh"}
}

// Partition silently drops all packets to and from a node of a [Env.NetworkCluster], until heal is called.
func (n *Node) Partition() (heal func()) {
	network, port := n.cluster.network, fmt.Sprint("host", n.host)
	network.ip("-n", network.name, "link", "set", port, "nomaster")
	return func() { network.ip("-n", network.name, "link", "set", port, "master", "bridge") }
}
