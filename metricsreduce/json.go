package metricsreduce

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
)

const (
	formatVersion = 1
	maxJSONBytes  = 16 << 20
)

type setJSON struct {
	header
	Metrics map[string]metricJSON `json:"metrics"`
	Error   string                `json:"error,omitempty"`
}

type metricJSON struct {
	Reducer reducer  `json:"reducer"`
	State   []number `json:"state"`
	Values  []number `json:"values,omitempty"`
	Weights []number `json:"weights,omitempty"`
}

// MarshalJSON writes the form that the package doc describes.
func (s *Set) MarshalJSON() ([]byte, error) {
	states, misuse := s.snapshot()
	out := setJSON{header: header{formatVersion}, Metrics: make(map[string]metricJSON, len(states))}
	for _, m := range states {
		out.Metrics[m.name] = metricJSON{Reducer: m.reducer, State: convert[number](m.state)}
	}
	if misuse != nil {
		out.Error = misuse.Error()
	}
	return json.Marshal(out)
}

// UnmarshalJSON replaces the set's contents, or on an error leaves them alone.
func (s *Set) UnmarshalJSON(data []byte) error {
	var in setJSON
	if err := decodeVersioned(data, &in); err != nil {
		return fmt.Errorf("metrics: %w", err)
	}
	var decoded Set
	if in.Error != "" {
		decoded.err = errors.New(in.Error)
	}
	for _, name := range slices.Sorted(maps.Keys(in.Metrics)) {
		if err := decoded.decodeMetric(name, in.Metrics[name]); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.metrics, s.err = decoded.metrics, decoded.err
	return nil
}

func (s *Set) decodeMetric(name string, in metricJSON) error {
	if err := in.check(); err != nil {
		return fmt.Errorf("metric %.64q: %w", name, err)
	}
	m, err := s.declare(name, in.Reducer)
	if err != nil {
		return err
	}
	if in.State != nil {
		state := convert[float64](in.State)
		if !m.accepts(state) {
			return fmt.Errorf(`metric %q: "state" does not fit the reducer %s; list the raw "values" instead`, name, in.Reducer)
		}
		m.merge(state)
	}
	for i, value := range in.Values {
		weight := 1.0
		if in.Weights != nil {
			weight = float64(in.Weights[i])
		}
		m.add(float64(value), weight)
	}
	return nil
}

func (in metricJSON) check() error {
	switch {
	case accumulators[in.Reducer] == nil:
		return fmt.Errorf("unknown reducer %.64q; want one of %v", in.Reducer, slices.Sorted(maps.Keys(accumulators)))
	case in.State == nil && len(in.Values) == 0 && in.Reducer != reduceMean:
		return errors.New(`needs "values" or "state"`)
	case in.Weights != nil && in.Reducer != reduceMean:
		return fmt.Errorf(`only a mean takes "weights", not %s`, in.Reducer)
	case in.Weights != nil && len(in.Weights) != len(in.Values):
		return fmt.Errorf("has %d values but %d weights", len(in.Values), len(in.Weights))
	}
	for _, weight := range in.Weights {
		if err := checkWeight(float64(weight)); err != nil {
			return err
		}
	}
	return nil
}

// decodeVersioned refuses unknown keys, but names a foreign version first,
// because that explains them.
func decodeVersioned(data []byte, into interface{ version() int }) error {
	if len(data) > maxJSONBytes {
		return fmt.Errorf(`%d bytes of JSON pass the limit of %d; send a "state" in place of many "values"`, len(data), maxJSONBytes)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if version := into.version(); version != formatVersion && (err == nil || version != 0) {
		return fmt.Errorf(`"version" is %d, but this release reads version %d`, version, formatVersion)
	}
	if err != nil {
		return err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("data follows the JSON object")
	}
	return nil
}

type header struct {
	Version int `json:"version"`
}

func (h *header) version() int { return h.Version }

// number is a float64 that survives JSON even if it is not finite.
type number float64

func (n number) MarshalJSON() ([]byte, error) {
	if math.IsNaN(float64(n)) || math.IsInf(float64(n), 0) {
		return fmt.Appendf(nil, `"%v"`, n), nil
	}
	return strconv.AppendFloat(nil, float64(n), 'g', -1, 64), nil
}

func (n *number) UnmarshalJSON(data []byte) error {
	f, err := strconv.ParseFloat(string(bytes.Trim(data, `"`)), 64)
	if quoted := data[0] == '"'; err != nil || quoted != (math.IsNaN(f) || math.IsInf(f, 0)) {
		return fmt.Errorf(`got %.64s, want a number, "NaN", "+Inf" or "-Inf"`, data)
	}
	*n = number(f)
	return nil
}

func convert[To, From ~float64](from []From) []To {
	to := make([]To, len(from))
	for i, value := range from {
		to[i] = To(value)
	}
	return to
}
