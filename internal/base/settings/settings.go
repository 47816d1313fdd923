// Package settings moves an actor's config, or a stage's args, between a JSON
// object and a Go struct.
//
// A field's key is its json tag, or else its name in snake_case. The tag
// `callboard:"required"` makes a key required. Unexported fields, fields tagged
// `json:"-"`, channels, functions and interfaces with methods are no settings.
package settings

import (
	"fmt"
	"strings"
	"unicode"
)

// maxDepth bounds nesting, which also stops Encode on a value that contains itself.
const maxDepth = 100

// Error is a mistake in one setting.
type Error struct {
	// Key is the dotted path of the setting, such as "layers.2.width". It is
	// empty where the whole object is at fault.
	Key string
	// Message is complete by itself: it names the key and the likely fix.
	Message string
}

// Error returns the message.
func (e *Error) Error() string { return e.Message }

// errorAt makes an error whose message starts with the key.
func errorAt(key, format string, args ...any) *Error {
	subject := key
	if key == "" {
		subject = "the settings"
	}
	return &Error{Key: key, Message: subject + " " + fmt.Sprintf(format, args...)}
}

// JoinKey returns the dotted path of a key or an index below parent.
func JoinKey(parent string, child any) string {
	if parent == "" {
		return fmt.Sprint(child)
	}
	return fmt.Sprint(parent, ".", child)
}

// ParseBool reads yes, no, y, n, true, false, t, f, 1 or 0, in any case.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "yes", "y", "true", "t", "1":
		return true, nil
	case "no", "n", "false", "f", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}

// SnakeCase turns a Go name into a key: LogProbs into log_probs, TokenIDs into
// token_ids and KLCoef into kl_coef.
func SnakeCase(name string) string {
	runes := []rune(name)
	var out strings.Builder
	for i, r := range runes {
		if startsWord(runes, i) {
			out.WriteByte('_')
		}
		out.WriteRune(unicode.ToLower(r))
	}
	return out.String()
}

func startsWord(name []rune, i int) bool {
	if i == 0 || !unicode.IsUpper(name[i]) || name[i-1] == '_' {
		return false
	}
	if !unicode.IsUpper(name[i-1]) {
		return true
	}
	lowerAt := func(j int) bool { return j < len(name) && unicode.IsLower(name[j]) }
	// After an initialism, a lone "s" is its plural and no new word.
	return lowerAt(i+1) && (name[i+1] != 's' || lowerAt(i+2))
}
