// Command recipedata writes the data of the recipes in configs/ into the folder that it is given.
package main

//go:generate go run . ../../../configs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
)

type record = map[string]any

// source draws from PCG's own output, which unlike rand.Rand's methods is fixed across Go releases.
type source struct{ *rand.PCG }

func (s source) below(n int) int { return int(s.Uint64() % uint64(n)) }

func main() {
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(dir string) error {
	training := source{rand.NewPCG(1, 2)}.otherPrompts(nil, 4096)
	random := source{rand.NewPCG(3, 4)}
	heldOut := random.otherPrompts(training, 512)
	sums := random.sums(320)
	lookups, boxes := source{rand.NewPCG(5, 6)}.boxes(448), source{rand.NewPCG(7, 8)}.boxes(768)
	products := source{rand.NewPCG(9, 10)}.products(512)
	return errors.Join(
		writeSorting(filepath.Join(dir, "data", "sort.jsonl"), training),
		write(dir, "data/sort-held-out.jsonl", heldOut[:256], sortRecord),
		write(dir, "data/pairs.jsonl", training, random.sortPair),
		write(dir, "data/pairs-held-out.jsonl", heldOut, random.sortPair),
		write(dir, "data/secrets.jsonl", upTo(10), func(secret int) record { return record{"prompt": "?", "secret": secret} }),
		write(dir, "hf/data/sums.jsonl", sums[:256], sum.record),
		write(dir, "hf/data/sums-held-out.jsonl", sums[256:], sum.record),
		write(dir, "hf/data/pairs.jsonl", sums[:256], random.sumPair),
		write(dir, "hf/data/pairs-held-out.jsonl", sums[256:], random.sumPair),
		write(dir, "hf/data/lookups.jsonl", lookups[:320], box.lookup),
		write(dir, "hf/data/lookups-held-out.jsonl", lookups[320:], box.lookup),
		write(dir, "hf/data/most-conversations.jsonl", boxes[:64], most("messages")),
		write(dir, "hf/data/most-pairs.jsonl", boxes[64:256], most("prompt", "chosen", "rejected")),
		write(dir, "hf/data/most.jsonl", boxes[256:576], most("prompt", "answer")),
		write(dir, "hf/data/most-held-out.jsonl", boxes[576:], most("prompt", "answer", "messages", "chosen", "rejected")),
		write(dir, "hf/data/products-conversations.jsonl", products[:128], product.demonstration),
		write(dir, "hf/data/products.jsonl", products[128:384], product.record),
		write(dir, "hf/data/products-held-out.jsonl", products[384:], product.record),
		write(dir, "hf/data/secrets.jsonl", upTo(10), func(secret int) record {
			return record{"prompt": say("user", "Guess my number, from 0 to 9. Reply with one number."), "secret": secret}
		}),
	)
}

func upTo(n int) (numbers []int) {
	for i := range n {
		numbers = append(numbers, i)
	}
	return numbers
}

// writeSorting spells the quickstart's records as they always were, since runs are pinned to these bytes.
func writeSorting(path string, prompts []string) error {
	var lines []byte
	for _, prompt := range prompts {
		lines = fmt.Appendf(lines, "{\"prompt\": %q, \"answer\": %q}\n", prompt, sorted(prompt))
	}
	return os.WriteFile(path, lines, 0o666)
}

func write[T any](dir, name string, items []T, convert func(T) record) error {
	var lines bytes.Buffer
	for _, item := range items {
		if err := json.NewEncoder(&lines).Encode(convert(item)); err != nil {
			return err
		}
	}
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, lines.Bytes(), 0o666)
}
