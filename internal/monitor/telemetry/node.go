package telemetry

import (
	"strconv"

	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// Node adds what a worker reports of its store and GPUs. A head has these from
// heartbeats, and gives them another prefix, so that sums count nothing twice.
func (s *Scrape) Node(prefix string, report *rpc.HeartbeatRequest) {
	s.Gauge(prefix+"store_used_bytes", "Shared memory that holds batches and weights.", float64(report.StoreUsed), "worker", report.Address)
	s.Gauge(prefix+"store_size_bytes", "The store's limit.", float64(report.StoreSize), "worker", report.Address)
	for i, gpu := range report.Gpus {
		labels := []string{"worker", report.Address, "gpu", strconv.Itoa(i), "uuid", gpu.Uuid}
		s.Flag(prefix+"gpu_cordoned", "Whether the GPU is out of use after a fault.", gpu.Unhealthy != "", labels...)
		s.Gauge(prefix+"gpu_memory_bytes", "The GPU's memory.", float64(gpu.Memory), labels...)
		if gpu.MemoryUsed != nil {
			s.Gauge(prefix+"gpu_memory_used_bytes", "The GPU's memory in use, by any process.", float64(*gpu.MemoryUsed), labels...)
		}
		if gpu.Utilization != nil {
			s.Gauge(prefix+"gpu_utilization_ratio", "The share of time in which the GPU was busy.", float64(*gpu.Utilization)/100, labels...)
		}
	}
}
