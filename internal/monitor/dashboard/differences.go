package dashboard

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/callboard/callboard/internal/planner/disclose"
	"github.com/callboard/callboard/internal/run/runfolder"
)

const (
	maxCompared = 10
	// contentsOf begins the key of a file that a run is pinned to.
	contentsOf = "the contents of "
)

// difference is a setting in which runs differ, with each one's value, or nil where it has none.
type difference struct {
	Key    string    `json:"key"`
	Values []*string `json:"values"`
}

// differences compares what the runs really have. Of a value that stays in, it shows only which others are the same.
func (d *dashboard) differences(r *http.Request) (any, error) {
	ids := r.URL.Query()["run"]
	if len(ids) > maxCompared {
		return nil, fmt.Errorf("%w: the limit is %d runs at a time", errBadRequest, maxCompared)
	}
	all, keys, problems := make([]map[string]disclose.Setting, len(ids)), map[string]bool{}, make([]string, len(ids))
	for i, id := range ids {
		run, err := d.find(id)
		if err == nil {
			all[i], err = settingsOf(run.Out)
		}
		if err != nil {
			problems[i] = err.Error()
		}
		for key := range all[i] {
			keys[key] = true
		}
	}
	differences := []difference{}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		values, distinct := make([]*string, len(ids)), []disclose.Setting{}
		for i, own := range all {
			setting, has := own[key]
			// Where only one run has a file, either another setting differs or nothing has used it.
			if counts := has || own != nil && !strings.HasPrefix(key, contentsOf); counts && !slices.Contains(distinct, setting) {
				distinct = append(distinct, setting)
			}
			if has && setting.Digest != 0 {
				hidden := slices.DeleteFunc(slices.Clone(distinct), func(s disclose.Setting) bool { return s.Digest == 0 })
				setting.Shown = fmt.Sprintf("%s %c)", strings.TrimSuffix(setting.Shown, ")"), 'A'+slices.Index(hidden, setting))
			}
			if has {
				values[i] = &setting.Shown
			}
		}
		if len(distinct) > 1 {
			differences = append(differences, difference{key, values})
		}
	}
	return struct {
		Differences []difference `json:"differences"`
		// Problems says for each run why its settings are left out, or is empty.
		Problems []string `json:"problems"`
	}{differences, problems}, nil
}

// settingsOf returns config.yaml by the keys that --set takes, and what the run is pinned to.
func settingsOf(out string) (map[string]disclose.Setting, error) {
	text, err := readFile(out, runfolder.ConfigName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("it has no %s", runfolder.ConfigName)
	} else if err != nil {
		return nil, err
	}
	var config map[string]any
	if yaml.Unmarshal(text, &config) != nil {
		return nil, fmt.Errorf("%s is not a pipeline", runfolder.ConfigName) // the parser's own error would quote the file
	}
	settings := disclose.Comparable(config)
	if pins, err := runfolder.ReadPins(out, math.MaxInt64); err == nil { // which only the run's owner may read
		for name, digest := range pins.Code {
			if ending := filepath.Ext(name); ending != ".yaml" && ending != ".yml" { // the settings say more
				settings[contentsOf+name] = disclose.Withheld("(version)", digest)
			}
		}
		for key, data := range pins.Data {
			settings[contentsOf+key] = disclose.Withheld("(version)", data.Digest)
		}
	}
	return settings, nil
}
