package main

import (
	"fmt"
	"slices"
)

type sum struct{ a, b int }

func (s source) sums(n int) (sums []sum) {
	for len(sums) < n {
		if next := (sum{1 + s.below(30), 1 + s.below(30)}); !slices.Contains(sums, next) {
			sums = append(sums, next)
		}
	}
	return sums
}

func say(role, content string) []record { return []record{{"role": role, "content": content}} }

func (q sum) prompt() []record {
	return say("user", fmt.Sprintf("What is %d + %d? End with a line of the form: #### NUMBER", q.a, q.b))
}

func (q sum) record() record {
	dataSource := "no-carry"
	if q.a%10+q.b%10 > 9 {
		dataSource = "carry"
	}
	return record{"prompt": q.prompt(), "answer": fmt.Sprint(q.a + q.b), "data_source": dataSource}
}

// sumPair prefers the right answer in the right form to one that is wrong, or lacks the form.
func (s source) sumPair(q sum) record {
	reply := func(total int) string { return fmt.Sprintf("%d + %d = %d\n#### %[3]d", q.a, q.b, total) }
	rejected := reply(q.a + q.b + 1 + s.below(20))
	if s.below(2) == 0 {
		rejected = fmt.Sprintf("The sum of %d and %d is %d.", q.a, q.b, q.a+q.b)
	}
	return record{"prompt": q.prompt(), "chosen": say("assistant", reply(q.a+q.b)), "rejected": say("assistant", rejected)}
}
