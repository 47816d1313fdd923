package value

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

var bracketedIndex = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\[(-?\d+)\]`) })

// Lookup follows a path of keys and list indices, such as turns.0.text or
// turns[-1].text, and returns nil if it leads nowhere. A key may hold dots, and
// then wins over a nested one. Text that spells a list or object is entered too.
func (v Value) Lookup(path string) Value {
	found := v.lookup(path)
	if found == nil && strings.Contains(path, "[") {
		found = v.lookup(bracketedIndex().ReplaceAllString(path, ".$1"))
	}
	return found
}

func (v Value) lookup(path string) (found Value) {
	if v = v.Nested(); v.Kind() == List {
		step, rest, deeper := strings.Cut(path, ".")
		items := slices.Collect(v.Items())
		index, err := strconv.Atoi(step)
		if index < 0 {
			index += len(items)
		}
		switch {
		case err != nil || index < 0 || index >= len(items):
			return nil
		case deeper:
			return items[index].lookup(rest)
		}
		return items[index]
	}
	longest := -1
	for key, member := range v.Members() {
		switch rest, starts := strings.CutPrefix(path, key); {
		case starts && rest == "":
			return member
		case starts && rest[0] == '.' && len(key) > longest:
			if inner := member.lookup(rest[1:]); inner != nil {
				found, longest = inner, len(key)
			}
		}
	}
	return found
}

// Paths lists some of the paths into v, the shortest first, for suggestions. Of a list it tries the first item.
func (v Value) Paths() (paths []string) {
	const most = 1000
	type branch struct {
		prefix string
		value  Value
	}
	for queue := []branch{{"", v}}; len(queue) > 0 && len(paths) < most; queue = queue[1:] {
		prefix, nested := queue[0].prefix, queue[0].value.Nested()
		add := func(step string, inner Value) {
			paths, queue = append(paths, prefix+step), append(queue, branch{prefix + step + ".", inner})
		}
		for key, member := range nested.Members() {
			add(key, member)
		}
		for item := range nested.Items() {
			add("0", item)
			break
		}
	}
	return paths
}
