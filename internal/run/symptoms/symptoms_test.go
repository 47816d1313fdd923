package symptoms

import (
	"encoding/json"
	"maps"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/run/series"
)

const steps = 200

type shape func(step float64) float64

// ramp stays at one value until a step, and then takes some more to reach another.
func ramp(from, to, begins, takes float64) shape {
	return func(step float64) float64 { return from + (to-from)*min(max((step-begins)/takes, 0), 1) }
}

func level(value float64) shape { return ramp(value, value, 0, 1) }

// sound is a run that learns its task, and so grows sure of its answers.
func sound() map[string]shape {
	return map[string]shape{
		"reward/mean": ramp(0.1, 0.98, 0, 100), "eval/reward/mean": ramp(0.1, 0.95, 0, 100), "eval/data/rows": level(256),
		"trainer/entropy": ramp(2, 0.05, 0, 110), "advantage/flat_groups": ramp(0.02, 0.8, 80, 60), "truncated/mean": ramp(0.6, 0, 5, 20), "trainer/sampler_gap": level(0.01),
	}
}

// play calls visit after each step of a run whose metrics have some noise.
func play(t *testing.T, seed uint64, shapes map[string]shape, visit func(step int, found []Symptom)) {
	table := series.Table{Keeps: Reads}
	for step := 1; step <= steps; step++ {
		line := map[string]any{"step": step, "reward/min": 0, "reward/max": 1}
		for key, value := range shapes {
			noise := rand.New(rand.NewPCG(seed, uint64(step*100+len(key)))).NormFloat64()
			if step%10 == 0 || !strings.HasPrefix(key, "eval/") {
				line[key] = value(float64(step)) * (1 + 0.03*noise)
			}
		}
		if step == 150 {
			line["trainer/entropy"] = "NaN"
		}
		if step == 7 {
			line["reward/min"], line["reward/max"] = -5, 50
		}
		text, _ := json.Marshal(line)
		if err := table.Add(text); err != nil {
			t.Fatal(err)
		}
		visit(step, Find(&table))
	}
}

func TestSoundRunsHaveNoneAtAnyStep(t *testing.T) {
	for name, changes := range map[string]map[string]shape{
		"as it is":                     nil,
		"a fixed number of tokens":     {"truncated/mean": level(0.97)},
		"a metric where less is more":  {"eval/toxicity/mean": ramp(0.9, 0.1, 0, 100)},
		"a steady gap from its engine": {"trainer/sampler_gap": level(0.08)},
		"slow":                         {"reward/mean": ramp(0.3, 0.4, 0, 200), "eval/reward/mean": level(0.3), "trainer/entropy": level(1), "advantage/flat_groups": level(0.3)},
	} {
		for seed := range uint64(5) {
			shapes := sound()
			maps.Copy(shapes, changes)
			play(t, seed, shapes, func(step int, found []Symptom) {
				if len(found) > 0 {
					t.Fatalf("%s, seed %d, step %d: %s", name, seed, step, found)
				}
			})
		}
	}
}

func TestEachIsNamedWithItsFirstStep(t *testing.T) {
	stuck := map[string]shape{"reward/mean": level(0.3), "eval/reward/mean": level(0.3), "trainer/entropy": level(2), "advantage/flat_groups": level(0.1)}
	rising := map[string]shape{"reward/mean": ramp(0.1, 0.95, 0, 200), "trainer/entropy": level(2), "advantage/flat_groups": level(0.1)}
	for _, c := range []struct {
		kind   string
		base   map[string]shape
		key    string
		course shape
		step   float64
	}{
		{"entropy_collapse", stuck, "trainer/entropy", ramp(2, 0.1, 60, 5), 65},
		{"flat_groups", stuck, "advantage/flat_groups", ramp(0.1, 0.9, 60, 20), 70},
		{"length_limit", nil, "truncated/mean", ramp(0.05, 0.45, 100, 20), 110},
		{"length_limit", stuck, "truncated/mean", level(0.97), 1},
		{"sampler_drift", nil, "trainer/sampler_gap", ramp(0.01, 0.41, 120, 20), 122},
		{"evaluation_behind", rising, "eval/reward/mean", func(step float64) float64 { return 0.7 - math.Abs(step-100)/200 }, 100},
		{"evaluation_behind", rising, "eval/reward/mean", level(0.1), 10},
	} {
		shapes := sound()
		maps.Copy(shapes, c.base)
		shapes[c.key] = c.course
		play(t, 1, shapes, func(step int, found []Symptom) {
			if step == steps && (len(found) != 1 || found[0].Kind != c.kind || math.Abs(float64(found[0].Step)-c.step) > 2) {
				t.Errorf("%s from step %v is found as %s", c.kind, c.step, found)
			}
		})
	}
}

func TestOneThatHasPassedIsNotNamed(t *testing.T) {
	shapes := sound()
	shapes["trainer/sampler_gap"] = func(step float64) float64 { return 0.01 + min(ramp(0, 1, 50, 1)(step), ramp(1, 0, 100, 1)(step)) }
	play(t, 1, shapes, func(step int, found []Symptom) {
		if named := len(found) > 0; step == 100 && !named || step > 120 && named {
			t.Fatalf("step %d: %s", step, found)
		}
	})
}
