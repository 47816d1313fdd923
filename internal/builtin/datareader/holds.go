package datareader

import (
	"github.com/callboard/callboard/internal/builtin/datareader/formats"
	"github.com/callboard/callboard/internal/builtin/rewards"
)

// checkHolds refuses a value that a stage would, so that a run does not end over it part-way.
func (s *survey) checkHolds(w *wantedColumn, at formats.Place, columns row) error {
	v := columns[w.Name]
	for _, holds := range w.holds {
		var err error
		if v != nil && holds == "final-number" {
			err = rewards.CheckAnswer(v.Text())
		}
		if err != nil {
			return at.Errorf("%q: %v", s.mapping.pathOf(w.Name), err)
		}
	}
	return nil
}
