package scheduler

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata")

// TestScenarios replays the transcripts in testdata. Their commands are:
//
//	node NAME... [gpus=N] [model=M] [gpu-memory=GIB] [links=pairs|mesh|switch] [cpus=N] [memory=GIB] [label=K:V]
//	run NAME [priority=N]
//	model NAME [replicas=N] [ranks=N] [spread=1] [collective=1] [colocate=SET], and a node's options, for each rank
//	end RUN         the run finishes
//	lose NODE       the node leaves, with the ranks on it
//	drain NODE      the node leaves, and its ranks stay
//	break NODE GPU  the GPU turns unhealthy, and the rank on it loses its place
//	schedule        prints the decisions, as lines that start with ">", and applies them
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			s := scenario{t: t}
			for line := range strings.Lines(string(want)) {
				s.replay(line)
			}
			if *update {
				if err := os.WriteFile(path, []byte(s.out.String()), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(string(want), s.out.String()); diff != "" {
				t.Errorf("-want +got (accept with -update):\n%s", diff)
			}
		})
	}
}

type scenario struct {
	t        *testing.T
	nodes    []Node
	requests []Request
	options  map[string]string
	out      strings.Builder
}

func (s *scenario) replay(line string) {
	if strings.HasPrefix(line, ">") {
		return
	}
	s.out.WriteString(line)
	words := strings.Fields(line)
	if len(words) == 0 || words[0] == "#" {
		return
	}
	var args []string
	s.options = map[string]string{}
	for _, word := range words[1:] {
		if key, value, ok := strings.Cut(word, "="); ok {
			s.options[key] = value
		} else {
			args = append(args, word)
		}
	}
	s.do(words[0], args)
	if len(s.options) > 0 {
		s.t.Fatalf("unknown options in %q", line)
	}
}

func (s *scenario) do(command string, args []string) {
	named := func(n Node) bool { return n.Name == args[0] }
	switch command {
	case "node":
		s.addNodes(args)
	case "run":
		s.requests = append(s.requests, Request{Run: args[0], Priority: int(s.number("priority"))})
	case "model":
		r := &s.requests[len(s.requests)-1]
		r.Models = append(r.Models, Model{
			Name: args[0], Replicas: int(s.number("replicas")), Ranks: int(s.number("ranks")),
			On: s.labels(), Spread: s.number("spread") == 1, Collective: s.number("collective") == 1, Colocate: s.text("colocate"),
			Resources: Resources{
				GPUs: s.number("gpus"), CPUs: s.number("cpus"), Memory: s.bytes("memory"),
				GPUMemory: s.bytes("gpu-memory"), GPUModel: s.text("model"),
			},
		})
	case "end":
		s.requests = slices.DeleteFunc(s.requests, func(r Request) bool { return r.Run == args[0] })
	case "lose":
		s.unplace(func(slot Slot) bool { return slot.Node == args[0] })
		fallthrough
	case "drain":
		s.nodes = slices.DeleteFunc(s.nodes, named)
	case "break":
		gpu, _ := strconv.Atoi(args[1])
		s.nodes[slices.IndexFunc(s.nodes, named)].GPUs[gpu].Unhealthy = true
		s.unplace(func(slot Slot) bool { return slot.Node == args[0] && slices.Contains(slot.GPUs, gpu) })
	case "schedule":
		s.schedule()
	default:
		s.t.Fatalf("unknown command %q", command)
	}
}

func (s *scenario) addNodes(names []string) {
	node := Node{CPUs: s.number("cpus"), Memory: s.bytes("memory"), Labels: s.labels()}
	gpu, n := GPU{Model: s.text("model"), Memory: s.bytes("gpu-memory")}, int(s.number("gpus"))
	if topology := s.text("links"); topology != "" {
		node.Links = links(topology, n)
	}
	for _, node.Name = range names {
		node.GPUs = slices.Repeat([]GPU{gpu}, n)
		s.nodes = append(s.nodes, node)
	}
}

// links makes up the scores of three kinds of machine: NVLink bridges between
// GPUs i and i^2 on two sockets, the cube mesh of a DGX-1, and an NVSwitch.
func links(topology string, gpus int) [][]int {
	scores := make([][]int, gpus)
	for a := range scores {
		scores[a] = make([]int, gpus)
		for b := range scores[a] {
			switch sameSocket := a/4 == b/4; {
			case a == b:
			case topology == "switch", topology == "pairs" && a^b == 2, topology == "mesh" && (sameSocket || a^b == 4):
				scores[a][b] = 100
			case sameSocket:
				scores[a][b] = 20
			default:
				scores[a][b] = 10
			}
		}
	}
	return scores
}

func (s *scenario) unplace(lost func(Slot) bool) {
	for i := range s.requests {
		s.requests[i].Placed = slices.DeleteFunc(s.requests[i].Placed, lost)
	}
}

func (s *scenario) schedule() {
	for i, d := range Schedule(s.nodes, s.requests) {
		s.requests[i].Placed = append(s.requests[i].Placed, d.Slots...)
		for j, slot := range d.Slots {
			if j == 0 || slot.Model != d.Slots[j-1].Model || slot.Replica != d.Slots[j-1].Replica {
				fmt.Fprintf(&s.out, "> %s %s/%d:", d.Run, slot.Model, slot.Replica)
			}
			fmt.Fprintf(&s.out, " %s%s", slot.Node, strings.TrimPrefix(fmt.Sprint(slot.GPUs), "[]"))
			if j+1 == len(d.Slots) || slot.Model != d.Slots[j+1].Model || slot.Replica != d.Slots[j+1].Replica {
				s.out.WriteString("\n")
			}
		}
		switch {
		case d.Never:
			fmt.Fprintf(&s.out, "> %s never fits: %s\n", d.Run, d.Reason)
		case d.Yield:
			fmt.Fprintf(&s.out, "> %s yields: %s\n", d.Run, d.Reason)
			s.requests[i].Placed = nil
		case d.Reason != "":
			fmt.Fprintf(&s.out, "> %s waits: %s\n", d.Run, d.Reason)
		}
	}
}

func (s *scenario) text(key string) string {
	defer delete(s.options, key)
	return s.options[key]
}

func (s *scenario) number(key string) float64 {
	text := s.text(key)
	n, err := strconv.ParseFloat(text, 64)
	if err != nil && text != "" {
		s.t.Fatal(err)
	}
	return n
}

func (s *scenario) bytes(key string) int64 { return int64(s.number(key) * (1 << 30)) }

func (s *scenario) labels() map[string]string {
	if key, value, ok := strings.Cut(s.text("label"), ":"); ok {
		return map[string]string{key: value}
	}
	return nil
}
