package symptoms

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/run/series"
)

const (
	// window is how many steps make a level, since one step's value is mostly noise.
	window = 10
	// lasting is how many steps a symptom must have held for. Sound runs pass through shorter spells.
	lasting = 25
	// A change counts if it is this many standard errors, which allows for its being the largest of many.
	significant = 4
)

// course is a metric's finite values.
type course []series.Point

func (c chart) course(key string) course {
	points, notFinite := c.Points(key), func(p series.Point) bool { return !p.Finite() }
	if slices.ContainsFunc(points, notFinite) {
		return slices.DeleteFunc(slices.Clone(points), notFinite)
	}
	return points
}

func (c chart) courseIf(pattern *regexp.Regexp, key string) course {
	if !pattern.MatchString(key) {
		return nil
	}
	return c.course(key)
}

func (c course) mean() (mean float64) {
	for _, p := range c {
		mean += float64(p.Value) / float64(len(c))
	}
	return mean
}

func (c course) last(n int) course { return c[max(len(c)-n, 0):] }

func (c course) start() float64 { return c[:min(len(c), window/2)].mean() }

func (c course) now() float64 { return c.last(window).mean() }

// upTo returns the steps that end at one, or else the very first.
func (c course) upTo(step int32) course {
	return c[:max(series.FirstFrom(c, int64(step)+1), 1)].last(window)
}

// noise is the standard deviation of a value about its neighbours, which a trend hardly adds to.
func (c course) noise() float64 {
	var squares float64
	for i := 1; i < len(c); i++ {
		squares += math.Pow(float64(c[i].Value-c[i-1].Value), 2)
	}
	return math.Sqrt(squares / float64(2*max(len(c)-1, 1)))
}

// leastChange is the smallest change of level that is not noise.
func (c course) leastChange() float64 { return significant * c.noise() / math.Sqrt(window) }

type side float64

const above, below side = 1, -1

// beyond reports whether the values are past a limit, and have been for long enough. They have been since
// the step from which their excess adds up to the most, so a stray value does not start the count anew.
func (c course) beyond(limit float64, way side) (since int64, holds bool) {
	var sum, most float64
	first := len(c)
	for i := len(c) - 1; i >= 0 && (sum > 0 || len(c)-i <= window); i-- {
		if sum += float64(way) * (float64(c[i].Value) - limit); sum > most {
			most, first = sum, i
		}
	}
	if len(c)-first < lasting || float64(way)*(c.now()-limit) <= 0 {
		return 0, false
	}
	return int64(c[first].Step), true
}

// span is from the lowest to the highest value that any row has had.
type span struct{ low, high float64 }

// rangeOf takes the key of a mean. A boolean has no extremes among the metrics, and goes from 0 to 1.
func (c chart) rangeOf(key string) span {
	column := strings.TrimSuffix(key, "mean")
	extremes := slices.Concat(c.course(column+"min"), c.course(column+"max"))
	if len(extremes) == 0 {
		extremes = slices.Concat(course{{Value: 0}, {Value: 1}}, c.course(key))
	}
	s := span{math.Inf(1), math.Inf(-1)}
	for _, p := range extremes {
		s = span{min(s.low, float64(p.Value)), max(s.high, float64(p.Value))}
	}
	return s
}

// usualRange is the reward's, without a rare bonus or a heavy penalty, beside which all else would look alike.
func (c chart) usualRange(rewards course) span {
	const rare = 2
	s, tops := c.rangeOf(reward), slices.Clone(c.course("reward/max"))
	if slices.SortFunc(tops, func(a, b series.Point) int { return cmp.Compare(b.Value, a.Value) }); len(tops) > rare {
		s.high = float64(tops[rare].Value)
	}
	return span{max(s.low, 2*rewards.start()-s.high), s.high}
}

// share says how far up a value is. Where all rows have had the same, none has got anywhere.
func (s span) share(value float64) float64 {
	if s.high <= s.low {
		return 0
	}
	return (value - s.low) / (s.high - s.low)
}
