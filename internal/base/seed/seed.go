// Package seed derives random seeds and digests. Runs repeat only while its
// values stay the same, in every release and in both SDKs.
package seed

import (
	"hash/fnv"

	"github.com/callboard/callboard/batching"
)

// Mix folds numbers into a seed with the SplitMix64 finalizer.
func Mix(seed uint64, numbers ...uint64) uint64 {
	for _, n := range numbers {
		seed += (n + 1) * 0x9e3779b97f4a7c15
		seed = (seed ^ seed>>30) * 0xbf58476d1ce4e5b9
		seed = (seed ^ seed>>27) * 0x94d049bb133111eb
		seed ^= seed >> 31
	}
	return seed
}

// Text returns a number for Mix that stands for s.
func Text(s string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(s))
	return hash.Sum64()
}

// ForCall returns the root of a call's random streams.
func ForCall(run uint64, step int64, stage string, iteration int64) uint64 {
	return Mix(run, uint64(step), Text(stage), uint64(iteration))
}

// PromptGroup returns the group of a data record in one epoch.
func PromptGroup(epoch, record int64) batching.GroupID {
	return batching.GroupID(Mix(0, uint64(epoch), uint64(record)))
}

// Sample returns the id of a group's n-th row.
func Sample(group batching.GroupID, n int) batching.RowID {
	return batching.RowID(Mix(uint64(group), uint64(n)))
}
