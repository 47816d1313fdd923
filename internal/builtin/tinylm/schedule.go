package tinylm

import (
	"fmt"
	"math"

	"github.com/callboard/callboard/actor"
)

const (
	constant = "constant"
	linear   = "linear"
	cosine   = "cosine"
)

// rateSchedule gives each step its learning rate. It has no state, so a resume cannot disturb it.
type rateSchedule struct {
	LearningRate float64
	// Schedule is how the rate falls after the warm-up: constant, linear or cosine.
	Schedule    string
	WarmupSteps int
}

func (s rateSchedule) checkRate() error {
	if s.Schedule != constant && s.Schedule != linear && s.Schedule != cosine {
		return fmt.Errorf("unknown schedule %.80q; use %s, %s or %s", s.Schedule, constant, linear, cosine)
	}
	return atLeastZero(setting{"learning_rate", s.LearningRate}, setting{"warmup_steps", float64(s.WarmupSteps)})
}

// rateAt falls from the full rate in the first step after the warm-up, to reach 0 just after the last.
func (s rateSchedule) rateAt(call actor.Call) (float64, error) {
	step := max(call.Step, 1)
	switch {
	case s.Schedule != constant && call.TotalSteps == 0:
		return 0, actor.Invalid(fmt.Errorf("schedule: %s needs the run's number of steps, which this call lacks; give it with the step, or use schedule: %s", s.Schedule, constant))
	case step <= s.WarmupSteps:
		return s.LearningRate * float64(step) / float64(s.WarmupSteps), nil
	case s.Schedule == constant:
		return s.LearningRate, nil
	case step > call.TotalSteps:
		return 0, nil
	}
	progress := float64(step-1-s.WarmupSteps) / float64(call.TotalSteps-s.WarmupSteps)
	if s.Schedule == linear {
		return s.LearningRate * (1 - progress), nil
	}
	return s.LearningRate * (1 + math.Cos(math.Pi*progress)) / 2, nil
}
