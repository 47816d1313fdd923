// Package simulation holds only tests. They drive the real controller, state
// machine, placement and ledgers through seeded faults, on one thread and a
// virtual clock. The network, raft, the run folder, stores and actors are simulated.
//
// A failure prints its seed and the end of its trace. To see all of it:
//
//	go test ./internal/test/simulation -run TestSchedules -seed N
package simulation
