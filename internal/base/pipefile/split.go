package pipefile

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Split is a data set's part and a range of its records, spelled as for load_dataset: train, train[:1000] or [-5%:].
type Split struct {
	// Name is empty for the default.
	Name string `json:"name,omitempty"`
	// From and To count as in a Python slice, in hundredths of the records if Percent is set.
	From    *int64 `json:"from,omitempty"`
	To      *int64 `json:"to,omitempty"`
	Percent bool   `json:"percent,omitempty"`
}

var splitText = regexp.MustCompile(`^([\pL\pN_][\pL\pN_.-]*)? *(?:\[ *(?:(-?\d[\d_]{0,17})(%?))? *: *(?:(-?\d[\d_]{0,17})(%?))? *\])?$`)

// ParseSplit reads a split. An error's text follows the key.
func ParseSplit(text string) (Split, error) {
	parts := splitText.FindStringSubmatch(text)
	switch {
	case strings.Contains(text, "+"):
		return Split{}, fmt.Errorf("names one split, not %.80q; list the path once for each, as {path: PATH, split: NAME}", text)
	case parts == nil:
		return Split{}, fmt.Errorf(`must be a name, a range or both, not %.80q; write train, "train[:1000]" or "[-5%%:]"`, text)
	case parts[2] != "" && parts[4] != "" && parts[3] != parts[5]:
		return Split{}, fmt.Errorf("mixes records and percentages in %q; give both ends in one of them", text)
	}
	split := Split{Name: parts[1], Percent: parts[3]+parts[5] != ""}
	for digits, bound := range map[*string]**int64{&parts[2]: &split.From, &parts[4]: &split.To} {
		n, err := strconv.ParseInt(strings.ReplaceAll(*digits, "_", ""), 10, 64)
		if split.Percent && max(n, -n) > 100 {
			return Split{}, fmt.Errorf("goes past 100%% in %q", text)
		} else if err == nil {
			*bound = &n
		}
	}
	return split, nil
}
