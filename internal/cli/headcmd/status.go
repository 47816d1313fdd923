package headcmd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/internal/cli"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show a cluster's heads, workers, actors and runs", Args: cobra.NoArgs,
		Long: `Show a cluster's heads, workers, actors and runs.

It exits with 0 if the cluster is healthy, 1 if it is degraded or has no quorum,
and 3 if it is unreachable or refuses the token.`,
		Example: example("status --head head1:7401", "status --json --wait 1m --min-workers 4"),
	}
	remote := remoteFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	wait := cmd.Flags().Duration("wait", 0, "wait this long for the cluster to be healthy")
	workers := cmd.Flags().Int("min-workers", 0, "count the cluster as degraded while fewer than `N` workers are ready")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := probe(cmd.Context(), remote, *wait, *workers)
		if err == nil && *asJSON {
			err = printJSON(status)
		} else if err == nil {
			printStatus(status)
		}
		if err != nil || status.State == cluster.Healthy {
			return err
		}
		return exitFor(status, nil)
	}
	return cmd
}

func probe(ctx context.Context, r *remote, wait time.Duration, minWorkers int) (cluster.Status, error) {
	options, err := r.options()
	if err != nil {
		return cluster.Status{}, err
	}
	for deadline := time.Now().Add(wait); ; time.Sleep(100 * time.Millisecond) {
		status, err := cluster.Probe(ctx, options)
		requireWorkers(&status, minWorkers)
		if err != nil || status.State == cluster.Healthy || status.State == cluster.Refused || time.Now().After(deadline) {
			return status, cli.Usage(err)
		}
	}
}

func requireWorkers(status *cluster.Status, least int) {
	ready := 0
	for _, worker := range status.Workers {
		if worker.State == "ready" {
			ready++
		}
	}
	if ready < least && (status.State == cluster.Healthy || status.State == cluster.Degraded) {
		status.State, status.Problems = cluster.Degraded, append(status.Problems, fmt.Sprintf("%d of %d workers are ready", ready, least))
	}
}

func exitFor(status cluster.Status, err error) error {
	if status.State == cluster.Degraded || status.State == cluster.NoQuorum {
		return cli.ExitError{Code: cli.Failed, Err: err}
	}
	return cli.ExitError{Code: cli.Unreachable, Err: err}
}

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printTable prints rows under a header. A cell's control characters become spaces, so that users' text stays text.
func printTable(header string, rows [][]any) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.ReplaceAll(header, " ", "\t"))
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(strings.Join(strings.FieldsFunc(fmt.Sprint(cell), unicode.IsControl), " "), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush()
}

func printSection(header string, rows [][]any) {
	if len(rows) > 0 {
		fmt.Println()
		printTable(header, rows)
	}
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func printStatus(status cluster.Status) {
	var heads, workers, notes, gpus, actors [][]any
	reachable := 0
	for _, head := range status.Heads {
		role := "unreachable"
		if head.Reachable {
			role, reachable = map[bool]string{true: "leader", false: "follower"}[head.Leader], reachable+1
		}
		heads = append(heads, []any{head.Addr, role, head.Release})
	}
	if status.State == cluster.Refused || status.State == cluster.Unreachable {
		fmt.Printf("%s: %s\n", status.State, strings.Join(status.Problems, "; "))
		return
	}
	fmt.Printf("%s: %d of %d heads answer, and a quorum is %d\n", status.State, reachable, len(heads), len(heads)/2+1)
	for _, problem := range status.Problems {
		fmt.Println("  " + problem)
	}
	for _, w := range status.Workers {
		var labels []string
		for _, key := range slices.Sorted(maps.Keys(w.Labels)) {
			labels = append(labels, key+"="+w.Labels[key])
		}
		workers = append(workers, []any{w.Addr, w.State, w.CPUs, size(w.Memory), len(w.GPUs), size(w.StoreUsed) + " of " + size(w.StoreSize), w.Release, strings.Join(labels, ",")})
		for _, note := range w.GPUNotes {
			notes = append(notes, []any{w.Addr, note})
		}
		for _, gpu := range w.GPUs {
			gpus = append(gpus, gpuRow(w.Addr, gpu))
		}
	}
	for _, a := range status.Actors {
		var pid any = a.PID
		if a.PID == 0 {
			pid = "starting"
		}
		held := ""
		if a.GPUMemory != nil {
			held = size(*a.GPUMemory)
		}
		actors = append(actors, []any{a.Run, a.Model, a.Replica, a.Rank, pid, a.Worker, strings.Trim(fmt.Sprint(a.GPUs), "[]"), held})
	}
	printSection("HEAD ROLE RELEASE", heads)
	printSection("WORKER STATE CPUS MEMORY GPUS STORE RELEASE LABELS", workers)
	printSection("WORKER NOTE", notes)
	printSection("WORKER GPU MODEL MEMORY BUSY OWNERS", gpus)
	printSection("RUN MODEL REPLICA RANK PID WORKER GPUS GPU-MEMORY", actors)
	const shownRuns = 10
	if len(status.Runs) > 0 {
		fmt.Println()
		oldest := len(status.Runs) - shownRuns
		printRuns(slices.DeleteFunc(status.Runs, func(run cluster.RunStatus) bool {
			oldest--
			return oldest >= 0 && !slices.Contains([]string{"waiting", "running", "stopping"}, run.State)
		}))
	}
}

func gpuRow(worker string, gpu cluster.GPUStatus) []any {
	memory, busy, owners := size(gpu.Memory), "", strings.Join(gpu.Owners, " ")
	if gpu.MemoryUsed != nil {
		memory = size(*gpu.MemoryUsed) + " of " + memory
	}
	if gpu.Utilization != nil {
		busy = fmt.Sprintf("%d%%", *gpu.Utilization)
	}
	// What others hold on a GPU is a common cause of running out of memory.
	for _, process := range gpu.Processes {
		if process.ActorPID == 0 && process.Memory != nil {
			owners = strings.TrimSpace(fmt.Sprintf("%s (pid %d holds %s)", owners, process.PID, size(*process.Memory)))
		}
	}
	if gpu.Unhealthy != "" {
		owners = "cordoned: " + gpu.Unhealthy
	}
	return []any{worker, gpu.Index, gpu.Model, memory, busy, owners}
}

func printRuns(runs []cluster.RunStatus) {
	var rows [][]any
	for _, run := range runs {
		step := ""
		if run.Steps > 0 {
			step = fmt.Sprintf("%d/%d", run.Step, run.Steps)
		}
		rows = append(rows, []any{run.ID, run.Name, run.State, step, run.Out, run.Reason})
	}
	printTable("RUN NAME STATE STEP OUT REASON", rows)
}
