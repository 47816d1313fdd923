// Package scheduler decides where the ranks of runs go, or why they cannot go
// anywhere yet. It is one pure function, [Schedule].
//
// Filters decide where a replica may go: labels, GPU model, memory and health,
// and free GPUs, CPUs and memory. Scores then choose among all nodes that pass:
// first GPUs that colocated models already hold, then the fewest nodes, then
// [Model.Spread], then the best links between GPUs, then the tightest fit. If
// that leaves a model out, other orders are tried, and then a search of all
// placements, which is exact on small clusters and bounded on large ones.
package scheduler

// Node is a machine and all that it offers, used or not.
type Node struct {
	// Name is unique in the cluster.
	Name   string
	Labels map[string]string
	CPUs   float64
	// Memory is in bytes.
	Memory int64
	GPUs   []GPU
	// Links scores the connection between each two GPUs, by index. Higher is
	// faster, on one scale for all nodes. A missing entry is 0.
	Links [][]int
}

// GPU is one device of a node.
type GPU struct {
	Model string
	// Memory is in bytes.
	Memory int64
	// Unhealthy keeps new ranks off the device.
	Unhealthy bool
}

// Resources is what one rank reserves. The zero value reserves nothing.
type Resources struct {
	// GPUs is a whole number of devices, or a fraction below 1 of one device.
	GPUs float64
	CPUs float64
	// Memory is in bytes.
	Memory int64
	// GPUMemory is the least memory, in bytes, that the rank needs on each of
	// its GPUs. It raises a fraction that would come to less.
	GPUMemory int64
	// GPUModel must be part of each GPU's model, in any case, as "h100" is of "NVIDIA H100 PCIe".
	GPUModel string
}

// Model is a set of like replicas.
//
// A replica's ranks go on one node. Only a replica that no node could hold,
// even when empty, spans nodes; its ranks are then numbered node by node.
type Model struct {
	// Name is unique in the run.
	Name string
	// Replicas and Ranks are at least 1.
	Replicas, Ranks int
	// Resources is what each rank reserves.
	Resources Resources
	// On keeps the model on nodes that have all of these labels.
	On map[string]string
	// Spread puts replicas on different nodes where it can. The default packs
	// them, to keep whole nodes free. A model that reserves nothing is always spread.
	Spread bool
	// Collective says that the replicas talk to each other, so that they are
	// packed on few nodes rather than into the tightest gaps.
	Collective bool
	// Colocate names a set of the run's models that take turns on their GPUs.
	// Of each GPU the set reserves only what its largest user needs there.
	// CPUs and memory still add up.
	Colocate string
}

// Slot is the place of one rank.
type Slot struct {
	Model         string
	Replica, Rank int
	Node          string
	// GPUs are indexes into the node's GPUs, in rising order.
	GPUs []int
}

// Request is a run and the places that it holds.
type Request struct {
	// Run is unique among the requests.
	Run string
	// Priority puts a run ahead of those with a lower one. It evicts nothing.
	Priority int
	Models   []Model
	// Placed lists the ranks that keep their place, even on an unhealthy GPU or
	// on a node that is not in the cluster. To move a rank, leave it out. It then
	// joins the rest of its replica if that node has room, and else goes to
	// another; leave out the whole replica to keep its ranks together.
	Placed []Slot
}

// Decision is the answer to one request.
type Decision struct {
	Run string
	// Slots places all the ranks that lack a place, or none of them. It is
	// sorted by model name, replica and rank.
	Slots []Slot
	// Reason says what the run waits for and behind whom, or why it can never
	// fit. It is empty when every rank has a place.
	Reason string
	// Never means that the ranks would not fit on these nodes, with their
	// healthy GPUs, even if all other runs ended. Such a run holds up no other.
	Never bool
	// Yield asks a waiting run to give up the places that it still holds,
	// because a waiting run ahead of it cannot fit until it does.
	Yield bool
}
