package telemetry

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"
)

var started = time.Now()

// process adds the figures that Prometheus's clients have, under the names that dashboards know.
func (s *Scrape) process() {
	s.Gauge("go_goroutines", "Number of goroutines that currently exist.", float64(runtime.NumGoroutine()))
	s.Gauge("process_start_time_seconds", "When the process started, as Unix time.", float64(started.UnixMilli())/1e3)
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) == nil {
		s.Counter("process_cpu_seconds_total", "User and system CPU time of the process.", float64(usage.Utime.Nano()+usage.Stime.Nano())/1e9)
	}
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		s.Gauge("process_max_fds", "Limit on open file descriptors.", float64(limit.Cur))
	}
	if open, err := os.ReadDir("/proc/self/fd"); err == nil {
		s.Gauge("process_open_fds", "Open file descriptors.", float64(len(open)))
	}
	var size, resident int
	pages, _ := os.ReadFile("/proc/self/statm") // only Linux has it
	if _, err := fmt.Sscan(string(pages), &size, &resident); err == nil {
		s.Gauge("process_resident_memory_bytes", "Resident memory of the process.", float64(resident*os.Getpagesize()))
	}
}
