package datareader

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/callboard/callboard/internal/base/suggest"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// row holds a record's values under the pipeline's column names.
type row map[string]value.Value

// mapping gives columns the values at paths in the record.
type mapping struct {
	// key names the data in the pipeline file.
	key   string
	paths map[string]string
}

func (m mapping) pathOf(column string) string { return cmp.Or(m.paths[column], column) }

// fill puts a record's members and mapped values into an empty row.
func (m mapping) fill(columns row, object value.Value) error {
	for key, member := range object.Members() {
		if columns[key] != nil {
			return fmt.Errorf("the record has the key %q twice; remove one", key)
		}
		columns[key] = member
	}
	for name, path := range m.paths {
		if columns[name] = object.Lookup(path); columns[name] == nil {
			delete(columns, name)
		}
	}
	return nil
}

// advise words the line of the pipeline file that has these paths too.
func (m mapping) advise(added map[string]string) string {
	all := map[string]string{}
	maps.Copy(all, m.paths)
	maps.Copy(all, added)
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		entries = append(entries, yamlText(name)+": "+yamlText(all[name]))
	}
	return fmt.Sprintf("`columns: {%s}` under `%s`", strings.Join(entries, ", "), m.key)
}

func yamlText(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-", r)
	}) {
		return strconv.Quote(text)
	}
	return text
}

const verlAnswer = "reward_model.ground_truth"

// otherNames has what datasets call the columns that built-in actors read, the likeliest first.
var otherNames = map[string][]string{
	"answer":   {verlAnswer, "ground_truth", "label", "solution", "target"},
	"prompt":   {"question", "problem", "query", "instruction", "input"},
	"response": {"completion", "output"},
	"messages": {"prompt"},
}

// checkLayout refuses at the first record if it has a wanted column somewhere
// else. Where it has nothing like it, the pipeline's own check says more.
func (s *survey) checkLayout(columns row) error {
	object, found := s.first.Object, map[string]string{}
	var missing, paths []string
	for _, name := range s.order {
		switch optional := s.wanted[name].Optional; {
		case columns[name] != nil:
		case s.mapping.paths[name] != "":
			if !optional {
				return s.noSuchPath(name)
			}
		// A reward function with ground_truth=None would do without, and score nonsense.
		case !optional || name == "answer" && object.Lookup(verlAnswer) != nil:
			if path := findElsewhere(object, name); s.mapping.paths[path] == name {
				return s.noSuchPath(path)
			} else if path != "" {
				found[name], missing, paths = path, append(missing, strconv.Quote(name)), append(paths, strconv.Quote(path))
			}
		}
	}
	if len(found) == 0 {
		return nil
	}
	for _, path := range found {
		list, _, _ := strings.Cut(path, ".0.")
		if items := slices.Collect(object.Member(list).Items()); len(items) > 1 && len(columns) <= 3 && len(found) == len(s.required()) {
			return s.first.Place.Errorf("the records seem to be inside the list %q; write each on a line of its own, as `jq -c '.%s[]'` does, or else add %s", list, list, s.mapping.advise(found))
		}
	}
	return s.first.Place.Errorf("the record has no %s for the flow to read, but it has %s; if that is meant, write %s",
		strings.Join(missing, " or "), strings.Join(paths, " and "), s.mapping.advise(found))
}

func (s *survey) required() []string {
	return slices.DeleteFunc(slices.Clone(s.order), func(name string) bool { return s.wanted[name].Optional })
}

func findElsewhere(object value.Value, name string) string {
	for _, path := range otherNames[name] {
		if object.Lookup(path) != nil {
			return path
		}
	}
	for _, path := range object.Paths() {
		if strings.HasSuffix(path, "."+name) {
			return path
		}
	}
	return ""
}

// checkPaths refuses a mapped path that no record has had.
func (s *survey) checkPaths() error {
	for _, name := range slices.Sorted(maps.Keys(s.mapping.paths)) {
		if s.keys[name] == nil {
			return s.noSuchPath(name)
		}
	}
	return nil
}

func (s *survey) noSuchPath(name string) error {
	path, known := s.mapping.paths[name], s.first.Object.Paths()
	hint := cmp.Or(suggest.Hint(path, known), "it is empty")
	if slices.Contains(known, name) && s.wanted[path] != nil {
		hint = fmt.Sprintf("the pipeline's name comes first, as in `%s: %s`", yamlText(path), yamlText(name))
	}
	return s.first.Place.Errorf("the record has nothing at %q, which %s.columns.%s names; %s", path, s.mapping.key, name, hint)
}
