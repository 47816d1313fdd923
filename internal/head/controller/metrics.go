package controller

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
)

// metricsLine returns a line of metrics.jsonl.
func (c *Controller) metricsLine(step int64, values map[string]float64) json.RawMessage {
	return c.appendMetrics(fmt.Appendf(nil, `{"step":%d`, step), step, values)
}

// appendMetrics ends an object. JSON has no NaN, so that is written as a string.
func (c *Controller) appendMetrics(line []byte, step int64, values map[string]float64) json.RawMessage {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		quoted, _ := json.Marshal(name) // cannot fail for a string
		if len(line) > 1 {
			line = append(line, ',')
		}
		line = append(append(line, quoted...), ':')
		if value := values[name]; math.IsNaN(value) || math.IsInf(value, 0) {
			line = fmt.Appendf(line, `"%v"`, value)
			c.warnOnce("not finite "+name, fmt.Sprintf("the metric %s is %v in step %d", quoted, value, step))
		} else {
			line = strconv.AppendFloat(line, value, 'g', -1, 64)
		}
	}
	return append(line, '}')
}
