package rewards

import (
	"regexp"
	"slices"
	"strings"
)

const (
	// maxFinalBytes is how far past its marker a final answer may reach.
	maxFinalBytes = 1024
	// maxFinals is how many of a text's last answers are looked at.
	maxFinals = 64
)

var (
	// label is the end of "Option A:" or "DATA:", which mark no answer.
	label = regexp.MustCompile(`(\w|\p{Lu}\pL* )$`)
	// title is a Markdown heading that starts with a word, and numberedTitle one such as "2. Add them".
	title         = regexp.MustCompile(`^[^\pL\d\\]*\pL\pL`)
	numberedTitle = regexp.MustCompile(`^[\s*]*\d+(\.\d+)*[.):][\s*]+\pL`)
	sentenceEnd   = regexp.MustCompile(`[.!][*_$]* +\p{Lu}|</|<\|`)
	secondGuess   = regexp.MustCompile(`\. +(?:Or maybe|Or|Maybe|Perhaps) (\d)`)
	bareBox       = regexp.MustCompile(`^[\d.]*\d[^$\n]*`)
)

// final is what a marker gives as the final answer.
type final struct {
	text string
	// start is where the marker begins, and end where its answer ends.
	start, end int
	// maths says that it is in a box, where a letter is likelier a variable than a unit.
	maths bool
}

func (f final) read() *quantity {
	text := f.text
	if !f.maths {
		text = secondGuess.ReplaceAllString(text, " or $1")
		if at := sentenceEnd.FindStringIndex(text); at != nil && text[at[0]] == '!' {
			text = text[:at[0]+1]
		} else if at != nil {
			text = text[:at[0]]
		}
	}
	return readQuantity(text, style{maths: f.maths})
}

// findFinals returns what stands after each ####, after each A: and in each box, in order.
func findFinals(text string) []final {
	var markers, finals []final
	for at := 0; at < len(text); at++ {
		if marker, ok := markerAt(text, at); ok {
			markers, at = append(markers, marker), marker.end-1
		}
	}
	limit := len(text)
	for _, f := range slices.Backward(markers) {
		if !f.maths {
			f.takeLine(text[:limit])
		}
		if limit = f.start; !f.marksNothing(text) {
			finals = append(finals, f)
		}
		if len(finals) == maxFinals {
			break
		}
	}
	slices.Reverse(finals)
	return finals
}

// markerAt returns the box, or the marker of a line, that has this byte.
func markerAt(text string, at int) (marker final, ok bool) {
	switch rest := text[at:]; rest[0] {
	case '#':
		hashes := len(rest) - len(strings.TrimLeft(rest, "#"))
		return final{start: at, end: at + hashes}, hashes >= 4
	case 'A':
		return final{start: at, end: at + 2}, strings.HasPrefix(rest, "A:") && !label.MatchString(text[max(at-32, 0):at])
	case '\\':
		for _, command := range []string{`\boxed`, `\fbox`} {
			if content, ok := strings.CutPrefix(rest, command); ok {
				return boxAt(text, at, len(text)-len(strings.TrimLeft(content, " "))), true
			}
		}
	}
	return final{}, false
}

// takeLine takes the rest of the marker's line, and the next one too if nothing but "Answer:" or the like is left of that.
func (f *final) takeLine(text string) {
	window, length := text[f.end:min(f.end+maxFinalBytes+1, len(text))], 0
	for line := range strings.Lines(window) {
		if length += len(line); strings.ContainsAny(line, "0123456789") || !onlyLeadIn.MatchString(undecorate(line)) {
			break
		}
	}
	f.text, f.end = window[:length], f.end+length
}

// boxAt takes a box's content. One that is never closed is left unreadable, since its number may have been cut off.
func boxAt(text string, start, from int) final {
	window := text[from:min(from+maxFinalBytes, len(text))]
	if !strings.HasPrefix(window, "{") {
		content := bareBox.FindString(window)
		return final{text: content, start: start, end: from + len(content), maths: true}
	}
	depth := 0
	for i := 0; i < len(window); i++ {
		switch window[i] {
		case '\\':
			i++
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return final{text: window[1:i], start: start, end: from + i + 1, maths: true}
			}
		}
	}
	return final{text: `\{` + window[1:min(len(window), 80)], start: start, end: from + 1, maths: true}
}

// marksNothing reports whether f is an empty box, or hashes that belong to a Markdown heading.
func (f final) marksNothing(text string) bool {
	if text[f.start] != '#' {
		return f.maths && strings.TrimSpace(f.text) == ""
	}
	own := strings.TrimSpace(f.text)
	if numberedTitle.MatchString(own) {
		return !strings.HasSuffix(own, ".") || strings.TrimSpace(text[f.end:]) != ""
	}
	plain := undecorate(own)
	said := plain[len(leadIn.FindString(plain)):]
	return said == "" || (title.MatchString(said) || numberedTitle.MatchString(said)) && f.read() == nil
}
