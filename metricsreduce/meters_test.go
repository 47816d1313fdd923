package metricsreduce

import (
	"encoding/json"
	"testing"
)

func TestEmptyMetersReadZero(t *testing.T) {
	w := sent(t, NewWindow(3))
	var a Average
	a.Add(nan, 0)
	for i, got := range []float64{a.Mean(), w.Mean(), w.Median(), w.Max(), w.Global().Latest, w.Global().Mean(), MergeAverages().Mean()} {
		if got != 0 {
			t.Errorf("reading %d = %v", i, got)
		}
	}
}

func TestMergingTwiceDoesNotDouble(t *testing.T) {
	var a Average
	a.Add(1, 1)
	w := NewWindow(1)
	w.Add(3, 99)
	for range 2 {
		if got := MergeAverages(a, w.Global()); got.Count != 100 || got.Mean() != 2.98 {
			t.Errorf("merged = %+v, want a mean of 2.98 over 100", got)
		}
	}
}

func TestSavedWindow(t *testing.T) {
	const global = `"global":{"version":1,"decay":0,"latest":3,"sum":8,"count":4}}`
	var w Window
	if err := json.Unmarshal([]byte(`{"version":1,"size":2,"recent":["NaN",3],`+global), &w); err != nil {
		t.Fatal(err)
	}
	if w.Add(7, 1); w.Mean() != 5 || w.Global().Mean() != 3 {
		t.Errorf("after a resume, mean = %v and global mean = %v; want 5 and 3", w.Mean(), w.Global().Mean())
	}
	for _, start := range []string{`{"version":1,"size":1,"recent":[1,3],`, `{"version":2,"size":2,"recent":[],`} {
		if json.Unmarshal([]byte(start+global), &w) == nil {
			t.Errorf("%s… was accepted", start)
		}
	}
}
