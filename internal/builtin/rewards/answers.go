package rewards

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// alternative, between two final answers, makes a hedge of them, and listed a list of two boxes.
	alternative = regexp.MustCompile(`(?i)\bor\b[^.?!<\n]*$`)
	listed      = regexp.MustCompile(`^[^\pL\d=]*((\pL+\s+)?and)?[^\pL\d=]*(\pL[_\s\d]*=)?[^\pL\d=]*$`)
	// afterthought is another answer straight after one.
	afterthought = regexp.MustCompile(`^[^\pL\d]*(?i:or(?: maybe| perhaps)?) ([^\n]*)`)
	// goesOn, after a box, shows that it is only the start of the answer, and negated before one that it is only the end.
	goesOn       = regexp.MustCompile(`^(?: ?[-+/×] ?[\d\\(]|\^\{?\d| ?\\(?:sqrt|pi|times|cdot|d?frac)|[a-fijknp-rt-zπ](?:\PL|$)|, ?-?[\d.]+\W*$| (?:thousand|million|billion))`)
	negated      = regexp.MustCompile(`(?:^|[\s$(=])[-−]$`)
	decimalComma = regexp.MustCompile(`^\D*[\d.]+,\d+\D*$`)
)

// maxGapBytes is how far apart two answers may stand and still be one hedge.
const maxGapBytes = 80

// CheckAnswer returns why final-number-reward cannot grade against an answer, or nil.
func CheckAnswer(answer string) error {
	_, err := readAnswer(answer)
	return err
}

// readAnswer reads a reference answer, all of which must be the one number.
func readAnswer(answer string) (*quantity, error) {
	const instead = "python:callboard.rewards:math_verify, which grades expressions, lists and intervals"
	finals := findFinals(answer)
	last := final{text: answer, maths: true}
	if len(finals) > 0 {
		last = finals[len(finals)-1]
	}
	want := readQuantity(last.text, style{maths: last.maths, strict: true})
	switch text := strings.TrimSpace(last.text); {
	case strings.TrimSpace(answer) == "":
		return nil, errors.New("the answer is empty; give it a number, or remove the record")
	case want == nil && decimalComma.MatchString(text):
		return nil, fmt.Errorf("the comma in the answer %.80q may mark decimals or part a list; write decimals with a point, or use the reward %s", text, instead)
	case want == nil:
		return nil, fmt.Errorf(`the answer %.80q is not one number; give a bare number, or one after ####, after A: or in \boxed{}, or use the reward %s`, text, instead)
	case isHedged(answer, finals, want) || last.maths && slices.ContainsFunc(finals, func(f final) bool { return f.maths && !f.read().equals(want) }):
		return nil, fmt.Errorf("the answer %.80q has several final answers; keep one, or use the reward %s", answer, instead)
	}
	return want, nil
}

// readResponse returns the number that a response gives as its final answer, or nil.
func readResponse(response string) *quantity {
	finals := findFinals(response)
	if len(finals) == 0 {
		return nil
	}
	last := finals[len(finals)-1]
	if before, after := response[max(last.start-4, 0):last.start], response[last.end:]; last.maths && (negated.MatchString(before) || goesOn.MatchString(after[:min(len(after), maxGapBytes)])) {
		return nil
	}
	got := last.read()
	if got == nil || isHedged(response, finals, got) {
		return nil
	}
	return got
}

// isHedged reports whether the last final answer is one of several that are offered together. One that corrects another is not.
func isHedged(text string, finals []final, last *quantity) bool {
	if len(finals) == 0 {
		return false
	}
	after := text[finals[len(finals)-1].end:]
	if other := afterthought.FindStringSubmatch(undecorate(after[:min(len(after), maxGapBytes)])); other != nil {
		if q := (final{text: other[1]}).read(); q != nil && !q.equals(last) {
			return true
		}
	}
	for i := len(finals) - 1; i > 0; i-- {
		earlier, later := finals[i-1], finals[i]
		gap := text[min(earlier.end, later.start):later.start]
		if len(gap) > maxGapBytes {
			break
		}
		if !earlier.maths {
			gap = earlier.text + gap
		}
		if gap = undecorate(gap); !alternative.MatchString(gap) && (!earlier.maths || !later.maths || !listed.MatchString(gap)) {
			break
		}
		if !earlier.read().equals(last) {
			return true
		}
	}
	return false
}
