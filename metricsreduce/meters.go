package metricsreduce

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
)

// Average is a running weighted mean. Its zero value is empty and never
// forgets. It is not safe for concurrent use.
type Average struct {
	// Decay, if positive, is the weight over which old values fade to 1/e: with
	// a = exp(−n/Decay), Add scales the totals by a and their increments by 1−a.
	Decay float64

	Latest float64 // the value added last
	Sum    float64 // Σ value·n
	Count  float64 // Σ n
}

// Add records value with the weight n. Unless n is positive, only Latest changes.
func (a *Average) Add(value, n float64) {
	a.Latest = value
	if n <= 0 {
		return
	}
	kept, added := 1.0, 1.0
	if a.Decay > 0 {
		kept, added = math.Exp(-n/a.Decay), -math.Expm1(-n/a.Decay)
	}
	a.Sum = kept*a.Sum + added*value*n
	a.Count = kept*a.Count + added*n
}

// Mean returns Sum/Count, or 0 while there is no weight.
func (a Average) Mean() float64 {
	if a.Count == 0 {
		return 0
	}
	return a.Sum / a.Count
}

// MergeAverages returns the average over all parts, with the Decay and Latest
// of the last. The parts stay as they are, so merging again doubles nothing.
func MergeAverages(parts ...Average) Average {
	var merged Average
	for _, part := range parts {
		part.Sum += merged.Sum
		part.Count += merged.Count
		merged = part
	}
	return merged
}

type averageJSON struct {
	header
	Decay  number `json:"decay"`
	Latest number `json:"latest"`
	Sum    number `json:"sum"`
	Count  number `json:"count"`
}

// MarshalJSON saves the whole state, non-finite values included.
func (a Average) MarshalJSON() ([]byte, error) {
	return json.Marshal(averageJSON{header{formatVersion}, number(a.Decay), number(a.Latest), number(a.Sum), number(a.Count)})
}

// UnmarshalJSON restores a saved state.
func (a *Average) UnmarshalJSON(data []byte) error {
	var in averageJSON
	if err := decodeVersioned(data, &in); err != nil {
		return fmt.Errorf("saved average: %w", err)
	}
	*a = Average{float64(in.Decay), float64(in.Latest), float64(in.Sum), float64(in.Count)}
	return nil
}

// Window gives statistics of the latest values of a series. They are 0 while
// it is empty, and NaN while it holds a NaN. It is not safe for concurrent use.
type Window struct {
	size   int
	recent []float64 // oldest first
	global Average
}

// NewWindow returns a window over the latest size values, and at least one.
func NewWindow(size int) *Window { return &Window{size: size} }

// Add records value. The weight n counts only towards [Window.Global].
func (w *Window) Add(value, n float64) {
	if len(w.recent) >= max(w.size, 1) {
		w.recent = w.recent[1:]
	}
	w.recent = append(w.recent, value)
	w.global.Add(value, n)
}

// Global returns the weighted average of all values ever added.
func (w *Window) Global() Average { return w.global }

// Mean returns the unweighted mean of the window.
func (w *Window) Mean() float64 {
	var mean Average
	for _, value := range w.recent {
		mean.Add(value, 1)
	}
	return mean.Mean()
}

// Median returns the middle value of the window; of two, the lower.
func (w *Window) Median() float64 {
	if len(w.recent) == 0 {
		return 0
	}
	if slices.ContainsFunc(w.recent, math.IsNaN) {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(w.recent))[(len(w.recent)-1)/2]
}

// Max returns the largest value in the window.
func (w *Window) Max() float64 {
	if len(w.recent) == 0 {
		return 0
	}
	return slices.Max(w.recent)
}

type windowJSON struct {
	header
	Size   int      `json:"size"`
	Recent []number `json:"recent"`
	Global Average  `json:"global"`
}

// MarshalJSON saves the whole state, non-finite values included.
func (w Window) MarshalJSON() ([]byte, error) {
	return json.Marshal(windowJSON{header{formatVersion}, w.size, convert[number](w.recent), w.global})
}

// UnmarshalJSON restores a saved state, its size included.
func (w *Window) UnmarshalJSON(data []byte) error {
	var in windowJSON
	if err := decodeVersioned(data, &in); err != nil {
		return fmt.Errorf("saved window: %w", err)
	}
	if len(in.Recent) > max(in.Size, 1) {
		return fmt.Errorf("saved window: %d values do not fit its size of %d", len(in.Recent), in.Size)
	}
	*w = Window{in.Size, convert[float64](in.Recent), in.Global}
	return nil
}
