package worker

import (
	"fmt"
	"os"
	"runtime"
	"strings"
)

// machineCPUs honours CPU affinity and container limits, as the Go runtime does.
func machineCPUs() float64 { return float64(runtime.GOMAXPROCS(0)) }

// machineMemory returns the machine's memory, or its container's limit if that is lower.
func machineMemory() int64 {
	memory := int64(8 << 30) // where there is no /proc
	if kib, ok := scanFile("/proc/meminfo", "MemTotal:"); ok {
		memory = kib << 10
	}
	for _, path := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		if limit, ok := scanFile(path, ""); ok {
			memory = min(memory, limit)
		}
	}
	return memory
}

func scanFile(path, prefix string) (number int64, ok bool) {
	text, err := os.ReadFile(path)
	if err == nil {
		_, err = fmt.Sscan(strings.TrimPrefix(string(text), prefix), &number)
	}
	return number, err == nil
}
