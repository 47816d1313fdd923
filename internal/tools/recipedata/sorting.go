package main

import "slices"

// longest is the most digits that the built-in model writes.
const longest = 8

func (s source) digit() byte { return '0' + byte(s.below(10)) }

// otherPrompts returns n distinct prompts of 3 to 6 digits that are not among those taken.
func (s source) otherPrompts(taken []string, n int) (prompts []string) {
	for len(prompts) < n {
		digits := make([]byte, 3+s.below(4))
		for i := range digits {
			digits[i] = s.digit()
		}
		if prompt := string(digits); !slices.Contains(taken, prompt) && !slices.Contains(prompts, prompt) {
			prompts = append(prompts, prompt)
		}
	}
	return prompts
}

func sorted(prompt string) string { return string(slices.Sorted(slices.Values([]byte(prompt)))) }

func sortRecord(prompt string) record {
	dataSource := "short"
	if len(prompt) > 4 {
		dataSource = "long"
	}
	return record{"prompt": prompt, "answer": sorted(prompt), "data_source": dataSource}
}

// attempt returns a response anywhere from right to random, and its share of right positions.
func (s source) attempt(answer string) (response string, score float64) {
	digits := []byte(answer)
	for range s.below(3) * (1 + s.below(3)) {
		digit := s.digit()
		if s.below(2) == 0 {
			digit = answer[s.below(len(answer))]
		}
		switch at := s.below(len(digits) + 1); {
		case at == len(digits) || s.below(3) == 0:
			digits = slices.Insert(digits, at, digit)
		case s.below(2) == 0:
			digits = slices.Delete(digits, at, at+1)
		default:
			digits[at] = digit
		}
	}
	// Most are in order, or a reward model learns nothing but that.
	if digits = digits[:min(len(digits), longest)]; s.below(4) > 0 {
		slices.Sort(digits)
	}
	right := 0
	for i := range min(len(digits), len(answer)) {
		if digits[i] == answer[i] {
			right++
		}
	}
	return string(digits), float64(right) / float64(max(len(digits), len(answer)))
}

// sortPair returns two attempts, of which the chosen one scores at least a quarter more.
func (s source) sortPair(prompt string) record {
	for {
		chosen, high := s.attempt(sorted(prompt))
		if rejected, low := s.attempt(sorted(prompt)); high-low >= 0.25 {
			return record{"prompt": prompt, "chosen": chosen, "rejected": rejected}
		}
	}
}
