// Package progress shows how a run is going: as a bar in a terminal, and otherwise as plain lines.
package progress

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/run/history"
)

const (
	// Unless it is told how often, a run prints about linesPerRun lines, and a slow one also one for each maxSilence.
	linesPerRun = 20
	maxSilence  = 10 * time.Second
	redrawEvery = 100 * time.Millisecond

	minBar, maxBar = 10, 24
	clearLine      = "\r\x1b[K"
)

// Printer turns a run's updates into text.
type Printer struct {
	mu    sync.Mutex
	out   io.Writer
	width func() int

	lastEvent int64
	attempt   int64
	meters
	shownAt time.Time
	// drawn means that the cursor is at the end of a bar.
	drawn bool
	// held means that somebody else is using the terminal's last line.
	held bool
}

// New returns a printer that writes to out. Width returns its columns, or 0 if it is no terminal.
func New(out io.Writer, width func() int) *Printer {
	return &Printer{out: out, width: width, attempt: -1}
}

// Begin forgets any run that it has shown before.
func (p *Printer) Begin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastEvent, p.attempt = 0, -1
}

// LastEvent returns the number of the last event shown.
func (p *Printer) LastEvent() int64 { return p.lastEvent }

// Show prints what is worth it of an update.
func (p *Printer) Show(update *rpc.RunUpdate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, line := range update.Events {
		var event history.Event
		if json.Unmarshal(line, &event) == nil {
			p.showEvent(event)
		}
	}
	// The first update of an attempt has its past, which fills the meters and is not shown again.
	past := update.Status.Attempt != p.attempt
	if past {
		p.attempt, p.meters, p.shownAt = update.Status.Attempt, meters{}, time.Time{}
	}
	for _, line := range update.Timings {
		p.addTiming(line)
	}
	width, total, given := p.width(), update.Status.Steps, update.Status.PrintEverySteps
	for i, line := range update.Metrics {
		fresh, evaluations := p.addMetrics(line)
		due := p.step%cmp.Or(given, max(total/linesPerRun, 1)) == 0 || p.step == total
		silent := i == len(update.Metrics)-1 && given == 0 && time.Since(p.shownAt) >= maxSilence
		if fresh && width == 0 && (due && !past || silent) {
			p.println(join(p.fields(total, "step ")))
			p.shownAt = time.Now()
		}
		if len(evaluations) > 0 && !past {
			p.println(fmt.Sprintf("step %d: %s", p.step, strings.Join(evaluations, "  ")))
		}
	}
	if width > 0 && p.step > 0 && !p.held && (!p.drawn || update.Status.Ended || time.Since(p.shownAt) >= redrawEvery) {
		p.drawBar(total, width)
	}
}

// Line returns the figures that stand beside the bar.
func (p *Printer) Line(total int64) string { return Printable(join(p.fields(total, ""))) }

// Close leaves the bar as it is, and moves below it.
func (p *Printer) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn {
		fmt.Fprintln(p.out)
	}
	p.drawn = false
}

// Write prints whole lines above the bar, which the next update brings back.
func (p *Printer) Write(lines []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clear()
	return p.out.Write(lines)
}

// Hold takes the bar away until release is called.
func (p *Printer) Hold() (release func()) {
	set := func(held bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.held = held
		p.clear()
	}
	set(true)
	return func() { set(false) }
}

func (p *Printer) clear() {
	if p.drawn {
		fmt.Fprint(p.out, clearLine)
	}
	p.drawn = false
}

func (p *Printer) showEvent(event history.Event) {
	p.lastEvent = event.Seq
	switch event.Kind {
	case history.EventPlaced, history.EventCheckpoint, history.EventEnded: // events.jsonl has these
	case history.EventWarning:
		p.println(strings.TrimSpace("warning: " + event.Message + "\n" + event.Detail))
	default:
		p.println(event.Kind + ": " + event.Message)
	}
}

func (p *Printer) println(text string) {
	p.clear()
	fmt.Fprintln(p.out, Printable(text))
}

// Printable keeps names and messages, which users' code and data have a say in, from steering the terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return utf8.RuneError
		}
		return r
	}, text)
}

// drawBar leaves out the least wanted fields until the rest fit.
func (p *Printer) drawBar(total int64, width int) {
	fields := p.fields(total, "")
	room := func() int { return width - 3 - utf8.RuneCountInString(join(fields)) }
	for room() < minBar && len(fields) > 1 {
		least := 0
		for i, f := range fields {
			if f.rank >= fields[least].rank {
				least = i
			}
		}
		fields = append(fields[:least], fields[least+1:]...)
	}
	size := min(max(room(), 0), maxBar)
	filled := int(int64(size) * min(p.step, total) / max(total, 1))
	fmt.Fprintf(p.out, "%s%s%s  %s", clearLine, strings.Repeat("█", filled), strings.Repeat("░", size-filled), Printable(join(fields)))
	p.drawn, p.shownAt = true, time.Now()
}
