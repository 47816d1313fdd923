package rewards

import "fmt"

// CheckAnswer returns why final-number-reward cannot grade against an answer, or nil.
func CheckAnswer(answer string) error {
	if text, _ := afterLastMarker(answer); leadingNumber(text) == nil {
		return fmt.Errorf(`the answer %.80q has no final number; give a bare number, or put it after ####, after A: or in \boxed{}`, text)
	}
	return nil
}
