package dashboard

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
)

const (
	hidden = "(hidden)"
	// maxSettings also ends the walk of a file whose aliases multiply.
	maxSettings = 10_000
)

// shownText are the keys whose text is no secret. Any other text might be, such as an API key in a model's config.
var shownText = []string{
	"name", "path", "actor", "call", "route", "weights_from", "sync", "colocate", "cast", "deadline", "on_deadline", "start_timeout", "interval",
	"memory", "model", "dtype", "workdir",
}

// exponent matches numbers such as 1e-6, which the YAML library takes for text.
var exponent = regexp.MustCompile(`^[-+]?[\d.]{1,8}[eE][-+]?\d{1,3}$`)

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
	flat.add(nil, config)
	return flat, nil
}

type flatSettings map[string]string

func (s flatSettings) add(path []string, value any) {
	if len(s) >= maxSettings {
		return
	}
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
		text, isText := value.(string)
		secret := isText && !exponent.MatchString(text) && (!slices.Contains(shownText, path[len(path)-1]) || strings.Contains(text, "://"))
		if secret || slices.Contains(path, "env") {
			value = hidden
		}
		s[strings.Join(path, ".")] = fmt.Sprint(value)
	}
}
