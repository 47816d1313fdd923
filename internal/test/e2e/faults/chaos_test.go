//go:build slow

package faults_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/callboard/callboard/cluster"
	. "github.com/callboard/callboard/internal/test/harness"
)

var (
	chaosFaults = flag.Int("faults", 24, "how many faults TestSlowChaos injects")
	chaosSeed   = flag.Uint64("seed", 1, "the seed of its choices")
)

const (
	chaosSteps = 120
	// margin is the steps that may pass during one round.
	margin     = 50
	inRecovery = "recovery"
)

// The phases that the actors Traced and Talker mark.
var phases = []string{"all-reduce", "uncommitted", "checkpoint", "transfer", "episode"}

// chaosPipeline is one that runs take turns with. Its models policy and trainer are the built-in one.
type chaosPipeline struct {
	file   string
	stages int
	sets   []string
}

func (p chaosPipeline) hasAgents() bool { return strings.Contains(strings.Join(p.sets, ""), "uses:") }

var chaosPipelines = []chaosPipeline{
	{"quickstart.yaml", 5, nil},
	{"ppo.yaml", 7, []string{
		"models.reward.config=null", "data.prompts_per_step=32", "evaluation.prompts=16", "evaluation.every_steps=6",
		"flow.5.args.mini_batch_rows=16", "flow.6.args.mini_batch_rows=16", "models.trainer.replicas=2",
	}},
	{"quickstart.yaml", 5, []string{ // agents of every style take the place of generate
		"flow.0={call: agent.run, uses: policy, args: {max_new_tokens: 1}}", "flow.2.outputs={reward: match}", "data.prompts_per_step=4", "data.samples_per_prompt=4",
	}},
	{"grpo.yaml", 6, []string{ // it filters and refills in most steps
		"data.prompts_per_step=16", "data.samples_per_prompt=2", "flow.2.inputs={reward: match}", "evaluation.prompts=16",
		"max_staleness=1", "models.policy.replicas=2", "flow.0.route=queue", "models.trainer.replicas=2",
	}},
}

// faultKind is one way of hurting a cluster. What it returns undoes that, as an operator or time would.
type faultKind struct {
	name, victim string
	inject       func(c *chaos) (heal func())
}

var faultKinds = []faultKind{
	{"leader killed", "head", func(c *chaos) func() { return kill(c.leader) }},
	{"leader frozen", "head", func(c *chaos) func() { return freeze(c.leader) }},
	{"leader cut off", "head", func(c *chaos) func() { return c.leader.Partition() }},
	{"policy replica killed", "policy", killActor("policy")},
	{"reward replica killed", "reward", killActor("reward", "match")},
	{"agent or reference killed", "agent", killActor("agent", "reference")},
	{"data reader killed", "_data", killActor("_data")},
	{"trainer rank killed", "trainer", killActor("trainer", "critic")},
	{"worker killed", "worker", func(c *chaos) func() { return kill(c.busyWorker()) }},
	{"worker frozen", "worker", func(c *chaos) func() { return freeze(c.busyWorker()) }},
	{"worker cut off", "worker", func(c *chaos) func() { return c.busyWorker().Partition() }},
	{"worker sent SIGTERM", "worker", func(c *chaos) func() {
		worker := c.busyWorker()
		worker.Signal(syscall.SIGTERM)
		return func() {
			worker.Expect(0)
			worker.Start()
		}
	}},
}

func kill(node *Node) (heal func()) {
	node.Signal(syscall.SIGKILL)
	return func() {
		node.Kill()
		node.Start()
	}
}

func freeze(node *Node) (heal func()) {
	node.Signal(syscall.SIGSTOP)
	return func() { node.Signal(syscall.SIGCONT) }
}

func killActor(models ...string) func(*chaos) func() {
	return func(c *chaos) func() {
		ranks := slices.DeleteFunc(slices.Clone(c.actors), func(a cluster.ActorStatus) bool { return !slices.Contains(models, a.Model) })
		if !c.SignalDescendant(ranks[c.random.IntN(len(ranks))].PID, syscall.SIGKILL) {
			return nil // an earlier fault got there first
		}
		return func() {}
	}
}

type chaos struct {
	*Cluster
	random *rand.Rand
	marks  string
	run    Folder
	// leader and actors are as they were before the latest fault.
	leader *Node
	actors []cluster.ActorStatus

	injected          int
	deck              []faultKind
	counts, landed    map[string]int
	resumed, regained map[string][]time.Duration
}

func (c *chaos) busyWorker() *Node { return c.Node(c.actors[c.random.IntN(len(c.actors))].Worker) }

// openMarks returns the marks of live processes, as PHASE.PID.
func (c *chaos) openMarks() []string {
	marks, _ := filepath.Glob(filepath.Join(c.marks, "*.*"))
	return slices.DeleteFunc(marks, func(mark string) bool {
		pid, _ := strconv.Atoi(filepath.Ext(mark)[1:])
		return !slices.ContainsFunc(c.actors, func(a cluster.ActorStatus) bool { return a.PID == pid })
	})
}

func phaseOf(mark string) string { return strings.Split(filepath.Base(mark), ".")[0] }

// inject counts a fault for the phases that were under way both before it and after it.
func (c *chaos) inject(kind faultKind) (heal func()) {
	before := c.openMarks()
	if heal = kind.inject(c); heal == nil {
		return nil
	}
	hit := make(map[string]bool)
	for _, mark := range c.openMarks() {
		hit[phaseOf(mark)] = hit[phaseOf(mark)] || slices.Contains(before, mark)
	}
	for phase := range hit {
		if hit[phase] {
			c.landed[phase]++
		}
	}
	c.injected++
	c.counts[kind.name]++
	return heal
}

// nextKind deals all kinds in a random order before it repeats any.
func (c *chaos) nextKind() faultKind {
	if len(c.deck) == 0 {
		c.deck = slices.Clone(faultKinds)
		c.random.Shuffle(len(c.deck), func(i, j int) { c.deck[i], c.deck[j] = c.deck[j], c.deck[i] })
	}
	kind := c.deck[0]
	c.deck = c.deck[1:]
	return kind
}

// resumedSince reports whether the newest committed step began after a moment.
func (c *chaos) resumedSince(moment time.Time) bool {
	info, err := os.Stat(filepath.Join(c.marks, fmt.Sprint("began-", c.run.Step())))
	return err == nil && info.ModTime().After(moment)
}

// round injects a fault, at times a second into its recovery, and waits until all is well again.
func (c *chaos) round(hasAgents bool) {
	c.leader, c.actors = c.Leader(), c.Actors()
	aim := c.random.IntN(len(phases) + 1)
	if episode := len(phases) - 1; hasAgents && c.random.IntN(2) == 0 {
		aim = episode
	} else if !hasAgents && aim == episode {
		aim++
	}
	if aim < len(phases) {
		Await(c.T, "the phase "+phases[aim], func() bool {
			return slices.ContainsFunc(c.openMarks(), func(mark string) bool { return phaseOf(mark) == phases[aim] })
		})
	} else {
		time.Sleep(time.Duration(c.random.Int64N(int64(150 * time.Millisecond))))
	}
	first, step, at := c.nextKind(), c.run.Step(), time.Now()
	c.T.Logf("step %d: %s", step, first.name)
	heals := []func(){c.inject(first)}
	second := faultKinds[c.random.IntN(len(faultKinds))]
	if pause := time.Duration(c.random.Int64N(int64(100 * time.Millisecond))); c.random.IntN(3) == 0 && second.victim != first.victim {
		time.Sleep(pause)
		c.T.Logf("  and %s", second.name)
		recovering := !c.resumedSince(at)
		if heals = append(heals, c.inject(second)); recovering && heals[1] != nil {
			c.landed[inRecovery]++
		}
		at = time.Now()
	}

	Await(c.T, "work to resume", func() bool { return c.resumedSince(at) })
	resumed := time.Since(at)
	Await(c.T, "the lost step to be regained", func() bool { return c.run.Step() > step })
	if len(heals) == 1 {
		c.resumed[first.name], c.regained[first.name] = append(c.resumed[first.name], resumed), append(c.regained[first.name], time.Since(at))
	}
	for _, heal := range heals {
		if heal != nil {
			heal()
		}
	}
	c.AwaitHealthy()
}

func (c *chaos) enough() bool {
	covered := len(c.landed) == len(phases)+1
	return c.injected >= *chaosFaults && (covered || c.injected >= *chaosFaults+40)
}

// TestSlowChaos needs root, for its network namespaces.
func TestSlowChaos(t *testing.T) {
	e := NewFast(t)
	var want []string
	c := &chaos{
		Cluster: e.NetworkCluster(3, 3), random: rand.New(rand.NewPCG(*chaosSeed, 0)),
		counts: map[string]int{}, landed: map[string]int{}, resumed: map[string][]time.Duration{}, regained: map[string][]time.Duration{},
	}
	runs := 0
	for ; !c.enough() || runs < len(chaosPipelines); runs++ {
		p, quota := chaosPipelines[runs%len(chaosPipelines)], c.injected+max(*chaosFaults/len(chaosPipelines), 1)
		flags := Sets(append([]string{fmt.Sprint("steps=", chaosSteps), "checkpoint.every_steps=4"}, p.sets...)...)
		if p.hasAgents() {
			flags = append(flags, Sets(fmt.Sprintf("models.agent={actor: %q, replicas: 2}", e.TestActor("Talker")))...)
		}
		if runs < len(chaosPipelines) {
			want = append(want, e.Run(fmt.Sprint("undisturbed-", runs), Config(p.file), flags...).Weights())
		}
		c.marks = e.Path(fmt.Sprint("marks-", runs))
		Must(t, os.Mkdir(c.marks, 0o755))
		config := fmt.Sprintf("config={marks: %q, dwell: 15ms}", c.marks)
		if p.hasAgents() {
			flags = append(flags, Sets(fmt.Sprintf("models.agent.config={sandboxes: %q, dwell: 15ms}", c.marks))...)
		}
		var client *Process
		client, c.run = c.Submit(fmt.Sprint("run-", runs), Config(p.file), append(flags, Sets(
			"models.policy.actor="+e.TestActor("Traced"), "models.policy."+config,
			"models.trainer.actor="+e.TestActor("Traced"), "models.trainer."+config, fmt.Sprintf("flow.%d={call: trainer.linger}", p.stages))...)...)
		for c.run.AwaitStep(1); c.injected < quota && c.run.Step() < chaosSteps-margin; {
			c.round(p.hasAgents())
		}
		client.Expect(0)
		c.run.RequireWeights(want[runs%len(chaosPipelines)])
		Await(t, "only heads and workers to be left", func() bool { return len(e.Alive()) == 6 })
	}
	c.report(runs)
	for _, phase := range append(phases, inRecovery) {
		if c.landed[phase] == 0 {
			t.Errorf("no fault landed in the phase %q", phase)
		}
	}
}

func (c *chaos) report(runs int) {
	fmt.Printf("\nseed %d: %d faults in %d runs, which all ended with the undisturbed weights\nlanded in:", *chaosSeed, c.injected, runs)
	for _, phase := range slices.Sorted(maps.Keys(c.landed)) {
		fmt.Printf("  %s %d", phase, c.landed[phase])
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\n\nFAULT\tINJECTED\tALONE\tWORK RESUMES (MEDIAN, MAX)\tLOST STEP REGAINED (MEDIAN, MAX)")
	for _, kind := range faultKinds {
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%s\n", kind.name, c.counts[kind.name], len(c.resumed[kind.name]), spread(c.resumed[kind.name]), spread(c.regained[kind.name]))
	}
	Must(c.T, table.Flush())
}

func spread(times []time.Duration) string {
	if len(times) == 0 {
		return "-"
	}
	slices.Sort(times)
	return fmt.Sprintf("%.2f s, %.2f s", times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
}
