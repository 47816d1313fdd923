package main

import (
	"fmt"
	"slices"
	"strings"
)

// box has four kinds of things, each with a count of its own. A question is about the one that is wanted.
type box struct {
	things []string
	counts []int
	wanted int
}

func (s source) box() box {
	things, b := strings.Fields("pens cups hats keys maps coins books plums lamps socks"), box{wanted: s.below(4)}
	for len(b.counts) < 4 {
		if count, at := 10+s.below(90), s.below(len(things)); !slices.Contains(b.counts, count) {
			b.counts, b.things = append(b.counts, count), append(b.things, things[at])
			things = slices.Delete(things, at, at+1)
		}
	}
	return b
}

// boxes returns n different ones.
func (s source) boxes(n int) (boxes []box) {
	for len(boxes) < n {
		if b := s.box(); !slices.ContainsFunc(boxes, func(other box) bool { return slices.Equal(b.counts, other.counts) }) {
			boxes = append(boxes, b)
		}
	}
	return boxes
}

func (b box) item(i int) string { return fmt.Sprint(b.counts[i], " ", b.things[i]) }

func (b box) ask(question string) []record {
	return say("user", fmt.Sprintf("A box has %s, %s, %s and %s. %s", b.item(0), b.item(1), b.item(2), b.item(3), question))
}

func (b box) lookup() record {
	return record{"prompt": b.ask(fmt.Sprintf("How many %s are there?", b.things[b.wanted])), "answer": fmt.Sprint(b.counts[b.wanted])}
}

// most returns these keys of a question for the largest count, with a right reply and a wrong one.
func most(keys ...string) func(box) record {
	return func(b box) record {
		right := slices.Index(b.counts, slices.Max(b.counts))
		wrong := (right + 1 + b.counts[b.wanted]%3) % 4
		prompt, chosen := b.ask("What does it have most of?"), say("assistant", b.item(right)+".")
		all := record{
			"prompt": prompt, "answer": fmt.Sprint(b.counts[right]), "messages": slices.Concat(prompt, chosen),
			"chosen": chosen, "rejected": say("assistant", b.item(wrong)+"."),
		}
		kept := record{}
		for _, key := range keys {
			kept[key] = all[key]
		}
		return kept
	}
}
