package harness

import (
	"fmt"
	"os"
	"strings"
)

// TestActor returns the `actor` key for a type in internal/test/e2e/testactors.
func (e *Env) TestActor(name string) string {
	return fmt.Sprintf("exec:%s:%s", e.Binary("./internal/test/e2e/testactors"), name)
}

// Pipeline writes a pipeline over the prompts "0" to "9", "10" and so on. The
// body has its other keys, with $Type for an actor in internal/test/e2e/testactors.
func (e *Env) Pipeline(prompts, perStep int, body string) string {
	e.T.Helper()
	var data strings.Builder
	for i := range prompts {
		fmt.Fprintf(&data, "{\"prompt\": \"%d\"}\n", i)
	}
	e.Write("project/prompts.jsonl", data.String())
	head := fmt.Sprintf("version: 1\ndata: {path: prompts.jsonl, prompts_per_step: %d}\n", perStep)
	return e.Write("project/pipeline.yaml", head+os.Expand(body, func(name string) string { return fmt.Sprintf("%q", e.TestActor(name)) }))
}

// Gate is a stage that holds one step of a run open, and changes nothing else.
type Gate struct {
	// Flags add it to a pipeline.
	Flags []string

	env            *Env
	reached, until string
}

// Gate returns a gate for a step of a pipeline that has this many stages.
func (e *Env) Gate(name string, stages, step int) *Gate {
	g := &Gate{env: e, reached: e.Path(name + ".reached"), until: e.Path(name + ".open")}
	g.Flags = Sets(
		fmt.Sprintf("models.gate={actor: %q, config: {step: %d, reached: %q, until: %q}}", e.TestActor("Gate"), step, g.reached, g.until),
		fmt.Sprintf("flow.%d={call: gate.pass}", stages))
	return g
}

// Await waits until the run has reached the gate.
func (g *Gate) Await() {
	g.env.T.Helper()
	Await(g.env.T, "the run to reach its gate", func() bool {
		_, err := os.Stat(g.reached)
		return err == nil
	})
}

// Open lets the run go on.
func (g *Gate) Open() { Must(g.env.T, os.WriteFile(g.until, nil, 0o644)) }
