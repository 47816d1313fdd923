package metricsreduce_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/callboard/callboard/metricsreduce"
)

func ExampleReduce() {
	var small, large metricsreduce.Set
	small.Mean("loss", 1, 1) // over 1 row
	large.Mean("loss", 3, 99)
	small.Norm("grad_norm", 3)
	large.Norm("grad_norm", 4)
	large.Sum("timeouts", 2)

	merged, partial, err := metricsreduce.Reduce([]*metricsreduce.Set{&small, &large})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(merged.Values(), partial)
	// Output: map[grad_norm:5 loss:2.98 timeouts:2] [timeouts]
}

func ExampleSet_UnmarshalJSON() {
	const sent = `{"version": 1, "metrics": {
		"loss":    {"reducer": "mean", "values": [1, 3], "weights": [1, 99]},
		"latency": {"reducer": "quantiles", "values": [0.2, 0.3, "+Inf"]}}}`
	var set metricsreduce.Set
	if err := json.Unmarshal([]byte(sent), &set); err != nil {
		log.Fatal(err)
	}
	values := set.Values()
	fmt.Printf("%.2f %.2f %.2f\n", values["loss"], values["latency/p50"], values["latency/p99"])
	// Output: 2.98 0.30 +Inf
}

func ExampleWindow() {
	stepSeconds := metricsreduce.NewWindow(3)
	for _, seconds := range []float64{30, 2, 7, 3} {
		stepSeconds.Add(seconds, 1)
	}
	fmt.Println(stepSeconds.Median(), stepSeconds.Mean(), stepSeconds.Max(), stepSeconds.Global().Mean())
	// Output: 3 4 7 10.5
}
