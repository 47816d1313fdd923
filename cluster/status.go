package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// State is one word for how a cluster is.
type State string

// The states of a cluster.
const (
	Healthy State = "healthy"
	// Degraded clusters work, but lack a head, a worker or a GPU.
	Degraded State = "degraded"
	// NoQuorum means that heads answer, but too few to elect a leader.
	NoQuorum    State = "no_quorum"
	Unreachable State = "unreachable"
	// Refused means that the heads have another token or authority, or a release that is incompatible with this program's.
	Refused State = "refused"
)

// The search for a leader outlasts an election, and the whole probe stays under 5 s.
const (
	probePatience = 2500 * time.Millisecond
	probeTimeout  = 4500 * time.Millisecond
	statusTimeout = 1800 * time.Millisecond
)

// Status is a cluster at one moment. Its JSON form is what "callboard-head status --json" prints.
type Status struct {
	State State `json:"state"`
	// Problems says why the state is not healthy.
	Problems []string       `json:"problems"`
	Heads    []HeadStatus   `json:"heads"`
	Workers  []WorkerStatus `json:"workers"`
	Actors   []ActorStatus  `json:"actors"`
	Runs     []RunStatus    `json:"runs"`
}

// HeadStatus is one head.
type HeadStatus struct {
	Addr      string `json:"addr"`
	Leader    bool   `json:"leader"`
	Reachable bool   `json:"reachable"`
	// Release is that of Callboard, if it is known.
	Release string `json:"release,omitempty"`
}

// WorkerStatus is one worker. Sizes are in bytes.
type WorkerStatus struct {
	Addr string `json:"addr"`
	// State is "ready", "draining", "lost", or "unconfirmed" until a new leader has heard from it.
	State     string            `json:"state"`
	Labels    map[string]string `json:"labels,omitempty"`
	CPUs      float64           `json:"cpus"`
	Memory    int64             `json:"memory"`
	StoreUsed int64             `json:"store_used"`
	StoreSize int64             `json:"store_size"`
	GPUs      []GPUStatus       `json:"gpus,omitempty"`
	// GPUNotes says why it has no GPUs, or what it cannot tell of them.
	GPUNotes []string `json:"gpu_notes,omitempty"`
	// Release is that of Callboard, if it is known.
	Release string `json:"release,omitempty"`
}

// GPUStatus is one GPU. What it does not report is nil.
type GPUStatus struct {
	Index     int    `json:"index"`
	UUID      string `json:"uuid"`
	Model     string `json:"model"`
	Simulated bool   `json:"simulated"`
	Memory    int64  `json:"memory"`
	// MemoryUsed is in bytes, and Utilization in percent.
	MemoryUsed  *int64 `json:"memory_used"`
	Utilization *int32 `json:"utilization"`
	// Unhealthy says why it is cordoned.
	Unhealthy string `json:"unhealthy,omitempty"`
	// Owners are the ranks that it is given to, as RUN/MODEL/REPLICA/RANK.
	Owners []string `json:"owners,omitempty"`
	// Processes are all that compute on it, whoever has started them.
	Processes []GPUProcess `json:"processes,omitempty"`
}

// GPUProcess is a process that computes on a GPU.
type GPUProcess struct {
	PID int `json:"pid"`
	// Memory is in bytes, or nil if the driver does not tell.
	Memory *int64 `json:"memory"`
	// ActorPID is the PID of the actor that is this process or has started it, or else 0.
	ActorPID int `json:"actor_pid,omitempty"`
}

// ActorStatus is one rank.
type ActorStatus struct {
	Run     string `json:"run"`
	Model   string `json:"model"`
	Replica int    `json:"replica"`
	Rank    int    `json:"rank"`
	// PID is 0 until the process is ready.
	PID    int    `json:"pid"`
	Worker string `json:"worker"`
	GPUs   []int  `json:"gpus,omitempty"`
	// GPUMemory is the bytes that it and its child processes hold, over all GPUs. It is nil if none are known.
	GPUMemory *int64 `json:"gpu_memory,omitempty"`
}

// RunStatus is a pipeline run, or a group that a driver has spawned.
type RunStatus struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// State is "waiting", "running" or "stopping", and in the end "succeeded", "failed", "cancelled" or "stopped".
	State string `json:"state"`
	// Step is the last one committed, and Checkpoint the last one saved.
	Step       int    `json:"step"`
	Steps      int    `json:"steps"`
	Checkpoint int    `json:"checkpoint"`
	Attempt    int    `json:"attempt"`
	Out        string `json:"out,omitempty"`
	// Reason says why it waits or has failed.
	Reason string `json:"reason,omitempty"`
}

// Probe returns a cluster's status within 5 s, whatever its state. The error is for bad options alone.
func Probe(ctx context.Context, options Options) (Status, error) {
	c, err := dial(options)
	if err != nil {
		return Status{}, err
	}
	defer c.Close()
	return c.Status(ctx), nil
}

// Status returns the cluster's status within 5 s, whatever its state.
func (c *Client) Status(ctx context.Context) Status {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var response *rpc.StatusResponse
	err := c.heads.Call(ctx, probePatience, func(head rpc.HeadClient) (err error) {
		ctx, cancel := context.WithTimeout(ctx, statusTimeout)
		defer cancel()
		response, err = head.Status(ctx, &rpc.StatusRequest{})
		return err
	})
	s := Status{State: Healthy, Problems: []string{}, Heads: []HeadStatus{}, Workers: []WorkerStatus{}, Actors: []ActorStatus{}, Runs: []RunStatus{}}
	if err == nil {
		s.fill(response)
		return s
	}
	s.State, s.Problems = Unreachable, []string{err.Error()}
	if errors.Is(err, ErrRefused) {
		s.State = Refused
	} else if errors.Is(err, ErrNoQuorum) {
		s.State = NoQuorum
	}
	known, answered := c.heads.Heads()
	for _, addr := range known {
		s.Heads = append(s.Heads, HeadStatus{Addr: addr, Reachable: slices.Contains(answered, addr)})
	}
	return s
}

func (s *Status) problem(format string, args ...any) {
	s.State, s.Problems = Degraded, append(s.Problems, fmt.Sprintf(format, args...))
}

func (s *Status) fill(response *rpc.StatusResponse) {
	for _, head := range response.Heads {
		s.Heads = append(s.Heads, HeadStatus{Addr: head.Address, Leader: head.Leader, Reachable: head.Reachable, Release: head.Release})
		if head.Refusal != "" {
			s.problem("the head %s is left out: %s", head.Address, head.Refusal)
		} else if !head.Reachable {
			s.problem("the head %s does not answer", head.Address)
		}
	}
	type device struct {
		worker string
		index  int
	}
	owners := make(map[device][]string)
	for _, actor := range response.Actors {
		a := ActorStatus{Run: actor.Run, Model: actor.Id.Model, Replica: int(actor.Id.Replica), Rank: int(actor.Id.Rank), PID: int(actor.Pid), Worker: actor.Worker, GPUs: wire.Ints(actor.Gpus)}
		s.Actors = append(s.Actors, a)
		for _, index := range a.GPUs {
			owners[device{a.Worker, index}] = append(owners[device{a.Worker, index}], fmt.Sprintf("%s/%s/%d/%d", a.Run, a.Model, a.Replica, a.Rank))
		}
	}
	for _, worker := range response.Workers {
		report := worker.Report
		w := WorkerStatus{Addr: report.Address, State: worker.State, Labels: report.Labels, CPUs: report.Cpus, Memory: report.Memory, StoreUsed: report.StoreUsed, StoreSize: report.StoreSize}
		w.GPUNotes, w.Release = report.GpuNotes, report.Release
		if w.State != "ready" && w.State != "draining" {
			s.problem("the worker %s is %s", w.Addr, w.State)
		}
		for i, gpu := range report.Gpus {
			w.GPUs = append(w.GPUs, GPUStatus{
				Index: i, UUID: gpu.Uuid, Model: gpu.Model, Simulated: gpu.Simulated, Memory: gpu.Memory,
				MemoryUsed: gpu.MemoryUsed, Utilization: gpu.Utilization, Unhealthy: gpu.Unhealthy, Owners: owners[device{w.Addr, i}],
				Processes: gpuProcesses(gpu),
			})
			if gpu.Unhealthy != "" {
				s.problem("GPU %d on %s is cordoned: %s", i, w.Addr, gpu.Unhealthy)
			}
		}
		s.Workers = append(s.Workers, w)
	}
	s.addUpGPUMemory()
	for _, run := range response.Runs {
		s.Runs = append(s.Runs, RunStatus{
			ID: run.Id, Name: run.Name, State: run.State, Step: int(run.Step), Steps: int(run.Steps),
			Checkpoint: int(run.Checkpoint), Attempt: int(run.Attempt), Out: run.Out, Reason: run.Reason,
		})
	}
}

func gpuProcesses(gpu *rpc.GPU) (processes []GPUProcess) {
	for _, process := range gpu.Processes {
		processes = append(processes, GPUProcess{PID: int(process.Pid), Memory: process.Memory, ActorPID: int(process.ActorPid)})
	}
	return processes
}

func (s *Status) addUpGPUMemory() {
	type actor struct {
		worker string
		pid    int
	}
	held := make(map[actor]int64)
	for _, w := range s.Workers {
		for _, gpu := range w.GPUs {
			for _, process := range gpu.Processes {
				if process.ActorPID != 0 && process.Memory != nil {
					held[actor{w.Addr, process.ActorPID}] += *process.Memory
				}
			}
		}
	}
	for i, a := range s.Actors {
		if memory, ok := held[actor{a.Worker, a.PID}]; ok {
			s.Actors[i].GPUMemory = &memory
		}
	}
}
