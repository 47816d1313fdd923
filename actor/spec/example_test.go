package spec_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

func Example() {
	var actor spec.Actor
	err := json.Unmarshal([]byte(`{"name": "advantage", "methods": [{"name": "grpo", "scope": "group",
		"takes": "columns", "inputs": [{"name": "reward", "kind": "dense", "dtype": "F32"}]}]}`), &actor)
	if err != nil {
		log.Fatal(err)
	}
	reward := actor.Method("grpo").Inputs[0]
	for _, given := range []batching.Type{{Kind: batching.Dense, DType: batching.Bool}, {Kind: batching.String}} {
		fmt.Printf("%s accepts %s: %v\n", reward.Type, given, reward.Accepts(spec.Column{Type: given}))
	}
	// Output:
	// f32 accepts bool: true
	// f32 accepts string: false
}
