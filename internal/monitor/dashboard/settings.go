package dashboard

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/callboard/callboard/internal/planner/disclose"
)

// settings returns config.yaml by the keys that --set takes.
func (f *folder) settings(Run, url.Values) (any, error) {
	flat := flatSettings{}
	text, err := readFile(f.out, configFile)
	if errors.Is(err, fs.ErrNotExist) {
		return flat, nil
	} else if err != nil {
		return nil, err
	}
	var config map[string]any
	if yaml.Unmarshal(text, &config) != nil {
		return nil, fmt.Errorf("%s is not a pipeline", configFile) // the parser's own error would quote the file
	}
	flat.add(nil, disclose.Settings(config))
	return flat, nil
}

type flatSettings map[string]string

func (s flatSettings) add(path []string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, item := range value {
			s.add(append(slices.Clip(path), key), item)
		}
	case []any:
		for i, item := range value {
			s.add(append(slices.Clip(path), fmt.Sprint(i)), item)
		}
	default:
		s[strings.Join(path, ".")] = fmt.Sprint(value)
	}
}
