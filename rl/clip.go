package rl

import (
	"cmp"
	"encoding/json"
	"fmt"
)

// Clip bounds the probability ratio to [1−Low, 1+High]. In JSON it is one value
// for both, as in 0.2, or a pair, as in [0.2, 0.28].
type Clip struct{ Low, High float64 }

// MarshalJSON writes the pair.
func (c Clip) MarshalJSON() ([]byte, error) { return json.Marshal([]float64{c.Low, c.High}) }

// UnmarshalJSON reads one value or a pair; null changes nothing.
func (c *Clip) UnmarshalJSON(data []byte) error {
	var value any
	if err := json.Unmarshal(data, &value); err != nil || value == nil {
		return err
	}
	pair, ok := value.([]any)
	if !ok {
		pair = []any{value, value}
	}
	if len(pair) == 2 {
		low, lowOK := pair[0].(float64)
		high, highOK := pair[1].(float64)
		if lowOK && highOK {
			*c = Clip{low, high}
			return c.validate()
		}
	}
	return fmt.Errorf("clip is %.64s; give one number such as 0.2, or a pair such as [0.2, 0.28]", data)
}

func (c Clip) apply(ratio float64) float64 { return clamp(ratio, 1-c.Low, 1+c.High) }

func (c Clip) validate() error {
	return cmp.Or(checkNotNegative("clip", c.Low), checkNotNegative("clip", c.High))
}
