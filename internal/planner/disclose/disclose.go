// Package disclose decides which of a pipeline's settings may leave its run folder.
// No list of secrets' names is ever whole, so text stays in unless it is known to be harmless.
package disclose

import (
	"bytes"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Hidden stands for a value that stays in.
const Hidden = "(hidden)"

// maxValues ends the walk of a file whose aliases multiply.
const maxValues = 10_000

var (
	// choiceKey matches the keys of an actor's settings whose text picks a model, a file or a way of working.
	choiceKey = regexp.MustCompile(`(^|_)(name|model|tokenizer|revision|path|dir|dtype|precision|device|strategy|attention|modules|` +
		`aggregation|estimator|variant|algorithm|loss|optimizer|schedule|scheduler|activation|reduction|mode|method|type|kind|format|level|side|` +
		`label|column|output|from|timeout|interval)$`)
	// plainName has no room for a sentence, a header, or a URL's user or query.
	plainName = regexp.MustCompile(`^[\w.+/~-]{0,200}$`)
	// exponent matches numbers such as 1e-6, which the YAML library takes for text.
	exponent = regexp.MustCompile(`^[-+]?[\d.]{1,8}[eE][-+]?\d{1,3}$`)
	// secretKey matches the keys below which even a number or a name may be a secret.
	secretKey = regexp.MustCompile(`(?i)passw|passphrase|passcode|secret|credential|(keys?|token|auth|authorization|headers?|cookies?|command)$|(^|[_-])(env|pin|pass|pwd|otp|access|access_code|hook_path)$|^tokens$`)
	// issuedKey matches how services begin the keys that they issue.
	issuedKey = regexp.MustCompile(`^(sk-|hf_|gh[pous]_|xox|AKIA|AIza)`)
)

// Settings returns a pipeline's values, as config.yaml has them, with [Hidden] in place of all that might be a secret.
func Settings(values map[string]any) map[string]any {
	w := &walk{}
	return w.mapping(values, func(key string, value any) any {
		if models, ok := value.(map[string]any); ok && key == "models" { // whose keys are names, and may be any word
			return w.mapping(models, func(_ string, model any) any { return w.ours("", model) })
		}
		return w.ours(key, value)
	})
}

type walk struct{ values int }

// ours filters the value of one of the pipeline format's own keys.
func (w *walk) ours(key string, value any) any {
	switch key {
	case "config", "args", "defaults":
		return w.theirs("", value)
	case "env", "setup":
		return Hidden
	}
	switch value := value.(type) {
	case map[string]any:
		return w.mapping(value, w.ours)
	case []any:
		return w.list(key, value, w.ours)
	case string:
		if strings.Contains(value, "://") {
			return Hidden
		}
	}
	return value
}

// theirs filters a setting of an actor, which may mean anything.
func (w *walk) theirs(key string, value any) any {
	if _, isFlag := value.(bool); !isFlag && secretKey.MatchString(strings.TrimSuffix(key, "per_token")) {
		return Hidden
	}
	switch value := value.(type) {
	case map[string]any:
		if slices.ContainsFunc(slices.Collect(maps.Keys(value)), func(key string) bool { return !plainName.MatchString(key) }) {
			return Hidden
		}
		return w.mapping(value, w.theirs)
	case []any:
		// In a list of words, such as a command line, a number may be a secret too.
		if items := w.list(key, value, w.theirs); !slices.Contains(items, any(Hidden)) {
			return items
		}
		return Hidden
	case string:
		if !exponent.MatchString(value) && (!choiceKey.MatchString(key) || !plainName.MatchString(value) || issuedKey.MatchString(value)) {
			return Hidden
		}
	case []byte: // !!binary
		return Hidden
	}
	return value
}

func (w *walk) mapping(values map[string]any, filter func(string, any) any) map[string]any {
	shown := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if w.values++; w.values > maxValues {
			break
		}
		shown[key] = filter(key, values[key])
	}
	return shown
}

func (w *walk) list(key string, values []any, filter func(string, any) any) []any {
	shown := []any{}
	for _, value := range values {
		if w.values++; w.values > maxValues {
			break
		}
		shown = append(shown, filter(key, value))
	}
	return shown
}

// These match within one JSON string, where & is written as \u0026.
var (
	urlUser  = regexp.MustCompile(`://(?:[^\s"\\/]|\\u0026)*(?::(?:[^\s"\\]|\\u0026)*)?@`)
	urlQuery = regexp.MustCompile(`(://[^\s"\\?]*\?)(?:[^\s"\\]|\\u0026)+`)
)

// Messages returns JSON without the user, password or query of any URL in it. Errors and logs often quote a setting.
func Messages(json []byte) []byte {
	if !bytes.Contains(json, []byte("://")) {
		return json
	}
	return urlQuery.ReplaceAll(urlUser.ReplaceAll(json, []byte("://"+Hidden+"@")), []byte("${1}"+Hidden))
}
