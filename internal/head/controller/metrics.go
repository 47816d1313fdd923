package controller

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
)

// metricsLine returns a line of metrics.jsonl. JSON has no NaN, so that is written as a string.
func (c *Controller) metricsLine(step int64, values map[string]float64) json.RawMessage {
	line := fmt.Appendf(nil, `{"step":%d`, step)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		quoted, _ := json.Marshal(name) // cannot fail for a string
		line = append(append(append(line, ','), quoted...), ':')
		if value := values[name]; math.IsNaN(value) || math.IsInf(value, 0) {
			line = fmt.Appendf(line, `"%v"`, value)
			c.warnOnce("not finite "+name, fmt.Sprintf("the metric %s is %v in step %d", quoted, value, step))
		} else {
			line = strconv.AppendFloat(line, value, 'g', -1, 64)
		}
	}
	return append(line, '}')
}
