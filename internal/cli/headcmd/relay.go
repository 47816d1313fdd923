package headcmd

import (
	"encoding/json"
	"path/filepath"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// relay passes a run's updates on to the feed of --json.
type relay struct {
	feed *cli.Feed
	// step is the last one whose metrics are accounted for.
	step int64
	line string
}

func (r *relay) pass(update *rpc.RunUpdate, line string) {
	if r.feed == nil {
		return
	}
	run := update.Status
	for _, event := range update.Events {
		r.feed.Send("event", cli.Record{"out": run.Out, "event": json.RawMessage(event)})
	}
	// A head remembers only recent steps. Those before a resume, or before this follower, are in the folder.
	if forgotten := run.Step - int64(len(update.Metrics)); forgotten > r.step {
		_ = runfolder.ScanMetrics(run.Out, func(step int64, metrics []byte) { // the folder need not be mounted here
			if step > r.step && step <= forgotten {
				r.sendMetrics(run, metrics)
			}
		})
	}
	for _, metrics := range update.Metrics {
		r.sendMetrics(run, metrics)
	}
	if run.Step != r.step || line != r.line || len(update.Metrics) > 0 {
		r.feed.Send("progress", cli.Record{"out": run.Out, "step": run.Step, "steps": run.Steps, "text": line})
	}
	r.step, r.line = run.Step, line
}

func (r *relay) sendMetrics(run *rpc.RunStatus, line json.RawMessage) {
	r.feed.Send("metrics", cli.Record{"out": run.Out, "metrics": line})
}

// end sends summary.json, or where that is not to be seen, as much of it as the head has told.
func (r *relay) end(run *rpc.RunStatus, outcome error) {
	if r.feed == nil {
		return
	}
	var summary cli.Record
	if files.ReadJSON(filepath.Join(run.Out, runfolder.SummaryName), &summary) != nil || summary["run"] != run.Id || summary["state"] != run.State {
		summary = cli.Record{
			"state": run.State, "steps": run.Step, "weights_sha256": run.WeightsSha256, "run": run.Id, "name": run.Name,
			"attempt": run.Attempt, "reason": run.Reason, "detail": run.Detail, "timing": json.RawMessage(run.Timing), "metrics": json.RawMessage(run.Metrics), "best": run.Best,
		}
	}
	record := cli.Record{"out": run.Out, "summary": summary, "error": ""}
	if outcome != nil {
		record["error"] = headclient.Plain(outcome).Error()
	}
	r.feed.Send("ended", record)
}
