package dashboard

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"

	"github.com/goccy/go-yaml"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner/disclose"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// settings returns config.yaml by the keys that --set takes.
func (f *folder) settings(Run, url.Values) (any, error) {
	text, err := readFile(f.out, runfolder.ConfigName)
	if errors.Is(err, fs.ErrNotExist) {
		return struct{}{}, nil
	} else if err != nil {
		return nil, err
	}
	var config map[string]any
	if yaml.Unmarshal(text, &config) != nil {
		return nil, fmt.Errorf("%s is not a pipeline", runfolder.ConfigName) // the parser's own error would quote the file
	}
	return pipefile.Flatten(disclose.Settings(config)), nil
}
