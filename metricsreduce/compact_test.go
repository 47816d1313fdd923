package metricsreduce

import (
	"reflect"
	"testing"
)

func TestWhatTheSDKsWriteIsCompact(t *testing.T) {
	var s Set
	s.Mean("a/b", -1e-9, 3)
	s.Quantiles("c", 1e30)
	written, _ := s.MarshalJSON()
	for _, text := range []string{string(written), withMetric(`{"reducer":"mean","values":[1.0,2e-07],"weights":[1,0.5]}`)} {
		if _, ok := readCompact(text); !ok {
			t.Errorf("%s is left to encoding/json", text)
		}
	}
}

// Whatever the compact reader accepts, encoding/json reads alike.
func FuzzCompactAgreesWithJSON(f *testing.F) {
	f.Add(compactStart + "}}")
	f.Add(compactStart + `"a":{"reducer":"sum","state":[1]},"a":{"reducer":"max","values":[2]}}}`)
	for _, item := range []string{"", "1,", "-0.5e+3,0", "+1", ".5", "1.", "1.e3", "01", "-", "0x1p2", "1_0", "Inf", "nan", "1e999", `"NaN"`, " 1"} {
		f.Add(withMetric(`{"reducer":"mean","values":[` + item + `],"weights":[1]}`))
	}
	f.Fuzz(func(t *testing.T, text string) {
		metrics, ok := readCompact(text)
		if !ok {
			return
		}
		var want setJSON
		if err := decodeVersioned([]byte(text), &want); err != nil {
			t.Fatalf("%s was accepted: %v", text, err)
		}
		got := make(map[string]metricJSON)
		for _, m := range metrics {
			got[m.name] = m.metricJSON
		}
		if !reflect.DeepEqual(got, want.Metrics) {
			t.Errorf("%s was read as %v, not %v", text, got, want.Metrics)
		}
	})
}
