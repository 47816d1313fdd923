package pipefile

import (
	"maps"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/settings"
)

// visitConfigFiles visits each python:FILE.py or python:FILE.py:NAME in a Python actor's config, such as an agent's
// tools, and the data's maps. The visitor returns the path that is to stand there.
func (f *File) visitConfigFiles(visit func(key string, ref ActorRef) string) {
	f.visitMaps(visit)
	for _, model := range f.Models {
		if model.Actor.Kind == "python" {
			visitFiles("models."+model.Name+".config", model.Config, visit)
		}
	}
}

// visitFiles changes no value in place that stays the same, so that reading a file is safe beside other readers.
func visitFiles(key string, value any, visit func(string, ActorRef) string) (replacement string) {
	switch value := value.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			if text := visitFiles(settings.JoinKey(key, name), value[name], visit); text != "" {
				value[name] = text
			}
		}
	case []any:
		for i := range value {
			if text := visitFiles(settings.JoinKey(key, i), value[i], visit); text != "" {
				value[i] = text
			}
		}
	case string:
		path, isPython := strings.CutPrefix(value, "python:")
		ref, err := ParseActorRef(value)
		if err != nil {
			ref = ActorRef{Kind: "python", Path: path}
		}
		if isPython && strings.HasSuffix(ref.Path, ".py") {
			if moved := visit(key, ref); moved != ref.Path {
				return "python:" + moved + strings.TrimPrefix(path, ref.Path)
			}
		}
	}
	return ""
}
