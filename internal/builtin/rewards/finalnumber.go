package rewards

import (
	"context"
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"github.com/callboard/callboard/actor"
)

// maxNumberBytes is how far past a marker a number may reach.
const maxNumberBytes = 1024

var (
	markers = regexp.MustCompile(`#{4,}|\bA:|\\boxed\s*\{`)
	// decoration is what may stand in or around a number without changing it.
	decoration = strings.NewReplacer(`\$`, "", "$", "", "**", "", "{,}", ",", `\,`, ",", `\!`, "", "\u2212", "-", "\u2013", "-", "\u00a0", " ")
	fraction   = regexp.MustCompile(`\\[dt]?frac\{(-?\d+)\}\{(\d+)\}`)
	number     = regexp.MustCompile(`^\s*([-+]?) ?(\d+/\d+|(?:\d+(?:,\d{2,3})*,\d{3}|\d+)(?:\.\d+)?(?:[eE][-+]?\d{1,3})?|\.\d+)`)
	// continuation shows that a number was only the start of something else: 3+4, 2^8, 1,5, 10:30.
	continuation = regexp.MustCompile(`^(\d|[.,:]\d|\^| *[-+*/×÷] *[\d(]| *\\(pi|sqrt|times|cdot|[dt]?frac)| +\d+/\d)`)
)

// FinalNumber rewards the right final number of a worked solution.
//
//callboard:actor name=final-number-reward
type FinalNumber struct{}

// Score returns 1 where the response's final number equals the answer's, and else 0.
func (*FinalNumber) Score(_ context.Context, in In) (Out, error) {
	rewards := make([]float32, len(in.Response))
	for i, answer := range in.Answer {
		text, _ := afterLastMarker(answer)
		want := leadingNumber(text)
		if want == nil {
			return Out{}, actor.Invalid(fmt.Errorf(`the answer %.80q has no final number; give a bare number, or put it after ####, after A: or in \boxed{}`, text))
		}
		if text, marked := afterLastMarker(in.Response[i]); marked {
			if got := leadingNumber(text); got != nil && got.Cmp(want) == 0 {
				rewards[i] = 1
			}
		}
	}
	return Out{rewards}, nil
}

// afterLastMarker returns all of text if it has no marker.
func afterLastMarker(text string) (rest string, marked bool) {
	found := markers.FindAllStringIndex(text, -1)
	if found == nil {
		return text, false
	}
	return text[found[len(found)-1][1]:], true
}

// leadingNumber returns the exact value of the number that text starts with, or nil.
func leadingNumber(text string) *big.Rat {
	text = decoration.Replace(text[:min(len(text), maxNumberBytes)])
	if at := fraction.FindStringSubmatchIndex(text); at != nil && strings.Trim(text[:at[0]], " -") == "" {
		text = text[:at[0]] + string(fraction.ExpandString(nil, "$1/$2", text, at)) + text[at[1]:]
	}
	match := number.FindStringSubmatch(text)
	if match == nil || continuation.MatchString(text[len(match[0]):]) {
		return nil
	}
	// The halves are read apart, because Rat takes a fraction's leading 0 for octal.
	top, bottom, isFraction := strings.Cut(strings.ReplaceAll(match[2], ",", ""), "/")
	value, ok := new(big.Rat).SetString(match[1] + top)
	if !ok || !isFraction {
		return value
	}
	divisor, ok := new(big.Rat).SetString(bottom)
	if !ok || divisor.Sign() == 0 {
		return nil
	}
	return value.Quo(value, divisor)
}
