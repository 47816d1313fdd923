// Package seed derives random seeds and digests. Runs repeat only while its
// values stay the same, in every release and in both SDKs.
package seed

import "hash/fnv"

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
