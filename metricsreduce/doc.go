// Package metricsreduce collects metrics that merge across replicas, and
// meters that smooth them over steps.
//
// A metric's reducer is declared by the [Set] method that records it, never
// guessed from its name. Within rounding, a merged value does not depend on how
// the observations were split, and a NaN among them shows in the result.
//
// # JSON form
//
// A Set travels between processes as JSON that needs no library to write: each
// metric names its reducer and lists what was observed.
//
//	{"version": 1, "metrics": {
//	  "loss":    {"reducer": "mean", "values": [1, 3], "weights": [1, 99]},
//	  "latency": {"reducer": "quantiles", "values": [0.2, 0.3, "+Inf"]}}}
//
// Only a mean takes "weights", one for each value; they default to 1. Floats
// that are not finite are the strings "NaN", "+Inf" and "-Inf"; Python's str
// spellings, "nan", "inf" and "-inf", are read too. An optional "error" beside
// "version" carries [Set.Err]. The limit is 16 MiB.
//
// In place of "values", or as what came before them, a metric may have a
// "state": the observations already reduced. [Set.MarshalJSON] writes that form.
//
//	reducer    state
//	mean       [Σ value·weight, Σ weight]
//	sum        [sum]
//	min, max   [extreme]
//	last       [latest]
//	norm       [√Σ value²]
//	std        [count, mean, Σ (value − mean)²]
//	quantiles  [min, max, value, count, value, count, ...]
package metricsreduce
