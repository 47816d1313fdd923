// Package progress prints how a run is going, as plain lines.
package progress

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/wire/rpc"
	"github.com/callboard/callboard/metricsreduce"
)

const (
	// A run prints about linesPerRun lines, and a slow one also one for each maxSilence.
	linesPerRun = 20
	maxSilence  = 10 * time.Second
	// smoothing is the number of steps that a shown value averages over.
	smoothing  = 10
	maxMetrics = 4
)

// Printer turns a run's updates into lines.
type Printer struct {
	out       io.Writer
	lastEvent int64
	attempt   int64
	step      int64
	meters    map[string]*metricsreduce.Window
	// The rate is taken over the steps since the last line.
	since       time.Time
	steps, rows float64
}

// New returns a printer that writes to out.
func New(out io.Writer) *Printer {
	return &Printer{out: out, attempt: -1, meters: map[string]*metricsreduce.Window{}}
}

// LastEvent returns the number of the last event shown.
func (p *Printer) LastEvent() int64 { return p.lastEvent }

// Show prints what is worth it of an update.
func (p *Printer) Show(update *rpc.RunUpdate) {
	for _, line := range update.Events {
		var event state.Event
		if json.Unmarshal(line, &event) == nil {
			p.showEvent(event)
		}
	}
	// The first update of an attempt has its past, which fills the meters and is not shown again.
	past := update.Status.Attempt != p.attempt
	if past {
		p.attempt, p.step, p.since = update.Status.Attempt, 0, time.Time{}
		clear(p.meters)
	}
	for i, line := range update.Metrics {
		var metrics map[string]any
		if json.Unmarshal(line, &metrics) != nil || !p.record(metrics) {
			continue
		}
		total, newest := update.Status.Steps, i == len(update.Metrics)-1
		if due := p.step%max(total/linesPerRun, 1) == 0 || p.step == total; due && !past || newest && time.Since(p.since) >= maxSilence {
			p.showStep(metrics, total)
		}
	}
}

func (p *Printer) showEvent(event state.Event) {
	p.lastEvent = event.Seq
	switch event.Kind {
	case state.EventPlaced, state.EventCheckpoint, state.EventEnded: // events.jsonl has these
	case state.EventWarning:
		fmt.Fprintln(p.out, strings.TrimSpace("warning: "+event.Message+"\n"+event.Detail))
	default:
		fmt.Fprintf(p.out, "%s: %s\n", event.Kind, event.Message)
	}
}

// record adds a step to the meters, unless it has been seen: a new leader sends recent steps again.
func (p *Printer) record(metrics map[string]any) (fresh bool) {
	step, _ := metrics["step"].(float64)
	if int64(step) <= p.step {
		return false
	}
	for _, name := range headline(metrics) {
		if p.meters[name] == nil {
			p.meters[name] = metricsreduce.NewWindow(smoothing)
		}
		if value, ok := metrics[name].(float64); ok {
			p.meters[name].Add(value, 1)
		}
	}
	rows, _ := metrics["data/rows"].(float64)
	p.step, p.steps, p.rows = int64(step), p.steps+1, p.rows+rows
	return true
}

func (p *Printer) showStep(metrics map[string]any, total int64) {
	step, elapsed := p.step, time.Since(p.since)
	line := fmt.Sprintf("step %*d/%d", len(fmt.Sprint(total)), step, total)
	for _, name := range headline(metrics) {
		if text, notFinite := metrics[name].(string); notFinite {
			line += fmt.Sprintf("  %s %s", name, text)
		} else {
			line += fmt.Sprintf("  %s %.3f", name, p.meters[name].Mean())
		}
	}
	// Steps that arrive in one update have no time between them to measure.
	if !p.since.IsZero() && elapsed > time.Millisecond {
		left := time.Duration(float64(elapsed) / p.steps * float64(total-step))
		line += fmt.Sprintf("  %.3g s/step  %.0f rows/s  %s left", elapsed.Seconds()/p.steps, p.rows/elapsed.Seconds(), left.Round(time.Second))
	}
	fmt.Fprintln(p.out, line)
	p.since, p.steps, p.rows = time.Now(), 0, 0
}

// headline picks the rewards and losses, or without any, the columns' means.
func headline(metrics map[string]any) (names []string) {
	sorted := slices.Sorted(maps.Keys(metrics))
	for _, suffix := range []string{"reward/mean", "/loss", "/mean"} {
		for _, name := range sorted {
			if strings.HasSuffix(name, suffix) && (suffix != "/mean" || len(names) == 0) && len(names) < maxMetrics {
				names = append(names, name)
			}
		}
	}
	return names
}
