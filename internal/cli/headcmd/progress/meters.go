package progress

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/callboard/callboard/internal/run/timeline"
	"github.com/callboard/callboard/metricsreduce"
)

const (
	// smoothing is the number of steps that a shown value averages over.
	smoothing  = 10
	maxMetrics = 4
)

// meters is the recent steps of one attempt.
type meters struct {
	step    int64
	names   []string
	windows map[string]*metricsreduce.Window
	// notFinite has the text of the last step's values that are no number.
	notFinite map[string]string
	timings   []timeline.Step
}

// addMetrics takes in a step, unless it has been seen: a new leader sends recent steps again. It returns the headlines of its evaluations.
func (m *meters) addMetrics(line []byte) (fresh bool, evaluations []string) {
	var metrics map[string]any
	_ = json.Unmarshal(line, &metrics) // which then has no step
	step, _ := metrics["step"].(float64)
	if int64(step) <= m.step {
		return false, nil
	}
	var own, baseline, held []string
	for _, name := range slices.Sorted(maps.Keys(metrics)) {
		switch overall := strings.Count(name, "/") == 2; {
		case strings.HasPrefix(name, "baseline/") && overall:
			baseline = append(baseline, name)
		case strings.HasPrefix(name, "eval/") && overall:
			held = append(held, name)
		case strings.HasPrefix(name, "train/") && strings.Count(name, "/") > 2: // of one data source
		case !strings.HasPrefix(name, "baseline/") && !strings.HasPrefix(name, "eval/"):
			own = append(own, name)
		}
	}
	for _, name := range slices.Concat(pick(baseline, "reward/mean", "/mean"), pick(held, "reward/mean", "/mean")) {
		evaluations = append(evaluations, fmt.Sprintf("%s %.3v", name, metrics[name]))
	}
	if m.names = pick(own, "reward/mean", "/loss"); len(m.names) == 0 {
		m.names = pick(own, "/mean")
	}
	if m.step, m.notFinite = int64(step), map[string]string{}; m.windows == nil {
		m.windows = map[string]*metricsreduce.Window{}
	}
	for _, name := range m.names {
		if m.windows[name] == nil {
			m.windows[name] = metricsreduce.NewWindow(smoothing)
		}
		if value, ok := metrics[name].(float64); ok {
			m.windows[name].Add(value, 1)
		} else {
			m.notFinite[name] = fmt.Sprint(metrics[name])
		}
	}
	return true, evaluations
}

// Headlines returns the few of a run's last metrics by which to compare it with others, those of its evaluation first.
func Headlines(names []string) []string {
	names = slices.DeleteFunc(names, func(name string) bool {
		return strings.HasPrefix(name, "baseline/") || strings.Count(strings.TrimPrefix(name, "eval/"), "/") > 1
	})
	held := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, "eval/") })
	own := slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "eval/") })
	var picked []string
	for _, group := range [][]string{held, own} {
		main := pick(group, "reward/mean", "/loss")
		if len(main) == 0 {
			main = pick(group, "/mean")
		}
		picked = append(picked, main...)
	}
	return picked
}

// pick returns a few of the names that have these endings, in the order of the endings. The shorter name is the more general.
func pick(names []string, endings ...string) (picked []string) {
	slices.SortStableFunc(names, func(a, b string) int { return len(a) - len(b) })
	for _, ending := range endings {
		for _, name := range names {
			if strings.HasSuffix(name, ending) && len(picked) < maxMetrics && !slices.Contains(picked, name) {
				picked = append(picked, name)
			}
		}
	}
	return picked
}

func (m *meters) addTiming(line []byte) {
	var timing timeline.Step
	if json.Unmarshal(line, &timing) == nil && (len(m.timings) == 0 || timing.Step > m.timings[len(m.timings)-1].Step) {
		m.timings = append(m.timings[max(len(m.timings)+1-smoothing, 0):], timing)
	}
}

// field is one figure of a line. Those of the highest rank are the first to go in a narrow terminal.
type field struct {
	rank int
	text string
}

func join(fields []field) string {
	texts := make([]string, len(fields))
	for i, f := range fields {
		texts[i] = f.text
	}
	return strings.Join(texts, "  ")
}

func (m *meters) fields(total int64, lead string) []field {
	fields := []field{{0, fmt.Sprintf("%s%*d/%d", lead, len(fmt.Sprint(total)), m.step, total)}}
	for i, name := range m.names {
		value, notFinite := m.notFinite[name]
		if !notFinite {
			value = fmt.Sprintf("%.3f", m.windows[name].Mean())
		}
		fields = append(fields, field{1 + 2*i, name + " " + value})
	}
	var sum timeline.Step
	for _, t := range m.timings {
		sum.Seconds += t.Seconds * (1 - t.Stages[string(timeline.StartUp)].Share)
		sum.DataSeconds, sum.Rows, sum.Tokens = sum.DataSeconds+t.DataSeconds, sum.Rows+t.Rows, sum.Tokens+t.Tokens
		sum.GPUMemory = max(sum.GPUMemory, t.GPUMemory)
	}
	if sum.Seconds <= 0 {
		return fields
	}
	steps := float64(len(m.timings))
	fields = append(fields,
		field{4, fmt.Sprintf("%s/step (data %s)", duration(sum.Seconds/steps), duration(sum.DataSeconds/steps))},
		field{6, rate(sum.Rows, sum.Seconds) + " samples/s"})
	if sum.Tokens > 0 {
		fields = append(fields, field{5, rate(sum.Tokens, sum.Seconds) + " tokens/s"})
	}
	if sum.GPUMemory > 0 {
		fields = append(fields, field{5, "GPU " + humanize.IBytes(uint64(sum.GPUMemory))})
	}
	left := time.Duration(sum.Seconds / steps * float64(total-m.step) * float64(time.Second))
	return append(fields, field{2, left.Round(time.Second).String() + " left"})
}

func rate(count int64, seconds float64) string {
	switch perSecond := float64(count) / seconds; {
	case perSecond >= 999_500:
		return fmt.Sprintf("%.3gM", perSecond/1e6)
	case perSecond >= 999.5:
		return fmt.Sprintf("%.3gk", perSecond/1e3)
	default:
		return fmt.Sprintf("%.3g", perSecond)
	}
}

// duration has about three digits.
func duration(seconds float64) string {
	d, unit := time.Duration(seconds*float64(time.Second)), 100*time.Microsecond
	for unit < time.Second && d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit).String()
}
