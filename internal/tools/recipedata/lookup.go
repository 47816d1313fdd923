package main

import (
	"fmt"
	"slices"
	"strings"
)

// lookups returns n different questions, each for one of four counts that it lists.
func (s source) lookups(n int) (records []record) {
	asked := make(map[string]bool)
	for len(records) < n {
		things := strings.Fields("pens cups hats keys maps coins books plums lamps socks")
		var counts []int
		var listed []string
		wanted, question := s.below(4), ""
		for len(counts) < 4 {
			count, at := 10+s.below(90), s.below(len(things))
			if slices.Contains(counts, count) {
				continue
			}
			if len(counts) == wanted {
				question = fmt.Sprintf("How many %s are there?", things[at])
			}
			counts, listed = append(counts, count), append(listed, fmt.Sprint(count, " ", things[at]))
			things = slices.Delete(things, at, at+1)
		}
		if text := fmt.Sprintf("A box has %s and %s. %s", strings.Join(listed[:3], ", "), listed[3], question); !asked[text] {
			asked[text], records = true, append(records, record{"prompt": say("user", text), "answer": fmt.Sprint(counts[wanted])})
		}
	}
	return records
}
