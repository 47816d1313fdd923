// Package suggest words the likely fix for a name that is not known.
package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	maxListed = 16
	// maxCompared keeps the quadratic edit distance off text that cannot be a name.
	maxCompared = 256
	// minPart is the shortest word that counts as part of a longer name.
	minPart = 4
)

// Hint returns `did you mean "x"?` when one of the known names is close to
// word, else "choose from a, b, c", or "" when no name is known.
func Hint(word string, known []string) string {
	if name, ok := closest(word, known); ok {
		return fmt.Sprintf("did you mean %q?", name)
	}
	if len(known) == 0 {
		return ""
	}
	return "choose from " + list(known, maxListed)
}

// Some lists names for a message, and counts those past the twentieth.
func Some(names []string) string { return list(names, 20) }

func list(names []string, shown int) string {
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// closest prefers a slip of the fingers to a name of which word is a part.
func closest(word string, known []string) (string, bool) {
	if len(word) > maxCompared {
		return "", false
	}
	word = fold(word)
	best, bestSlips := -1, 0
	var containing []string
	for i, name := range known {
		folded := fold(name)
		n := slips(word, folded)
		if n <= (min(len(word), len(folded))+1)/4 && (best < 0 || n < bestSlips) {
			best, bestSlips = i, n
		}
		if len(word) >= minPart && strings.Contains(folded, word) {
			containing = append(containing, name)
		}
	}
	if best >= 0 {
		return known[best], true
	}
	if len(containing) == 1 {
		return containing[0], true
	}
	return "", false
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold makes snake_case, kebab-case and camelCase spellings of a name equal.
func fold(name string) string { return separators.Replace(strings.ToLower(name)) }

// slips is the edit distance, with two swapped letters counted as one slip.
func slips(a, b string) int {
	n := levenshtein.ComputeDistance(a, b)
	if n == 2 && slices.Equal(slices.Sorted(slices.Values([]rune(a))), slices.Sorted(slices.Values([]rune(b)))) {
		return 1
	}
	return n
}
