package disclose

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/settings"
)

// Setting equals another only if the values behind them are equal.
type Setting struct {
	Shown string
	// Digest stands for a value that stays in. It must stay in too, since guesses could be tried against it.
	Digest uint64
}

// Withheld returns the setting for a value of a known size that stays in.
func Withheld(shown string, value any) Setting {
	text, _ := json.Marshal(value) // what JSON cannot hold is all alike
	return Setting{shown, seed.Text(string(text)) | 1}
}

// Comparable returns what [Settings] does, by the keys that --set takes. A stage goes by its name, so that unlike flows line up.
func Comparable(values map[string]any) map[string]Setting {
	flat, w := map[string]Setting{}, &walk{}
	var add func(key string, shown, whole any)
	add = func(key string, shown, whole any) {
		switch shown := shown.(type) {
		case map[string]any:
			for name, item := range shown {
				add(settings.JoinKey(key, name), item, whole.(map[string]any)[name])
			}
		case []any:
			if names := stageNames(key, shown); names != nil {
				flat[key] = Setting{Shown: strings.Join(names, ", ")}
				for i, item := range shown {
					add(key+"."+names[i], item, whole.([]any)[i])
				}
				return
			}
			for i, item := range shown {
				add(settings.JoinKey(key, i), item, whole.([]any)[i])
			}
		default:
			if flat[key] = (Setting{Shown: fmt.Sprint(shown)}); shown == Hidden {
				flat[key] = Setting{Hidden, w.digest(whole) | 1}
			}
		}
	}
	add("", Settings(values), values)
	return flat
}

// stageNames returns nil unless the list is a flow.
func stageNames(key string, list []any) (names []string) {
	if key != "flow" && key != "evaluation.flow" && !strings.HasSuffix(key, ".repeat") {
		return nil
	}
	for i, item := range list {
		stage, _ := item.(map[string]any)
		name, _ := stage["name"].(string)
		call, _ := stage["call"].(string)
		if name = cmp.Or(name, call, "repeat"); slices.Contains(names, name) {
			name = fmt.Sprint(i)
		}
		names = append(names, name)
	}
	return names
}

func (w *walk) digest(value any) (sum uint64) {
	if w.values++; w.values > maxValues {
		return 0
	}
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			sum = seed.Mix(sum, seed.Text(key), w.digest(value[key]))
		}
	case []any:
		for _, item := range value {
			sum = seed.Mix(sum, w.digest(item))
		}
	default:
		sum = seed.Text(fmt.Sprintf("%T %[1]v", value))
	}
	return sum
}
