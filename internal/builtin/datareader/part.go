package datareader

import (
	"fmt"
	"math"
	"strings"
)

// Part says which records a path stands for.
type Part struct {
	Hub    *HubPath
	Subset string
	Split  Split
	// Map is python:FILE:NAME.
	Map string
	// Share is its weight. It decides what a run draws, and so belongs in the digest.
	Share uint64
}

// Split is a data set's part, and a range of its records.
type Split struct {
	Name string
	// From and To count as in a Python slice, in hundredths of the records if Percent is set.
	From, To *int64
	Percent  bool
}

// PartInfo is what a path has come to.
type PartInfo struct {
	Name    string `json:"name"`
	Records int64  `json:"records"`
	Dropped int64  `json:"dropped,omitempty"`
}

// part is a path whose files have been found.
type part struct {
	Part
	info PartInfo
	// files has their names. On the hub, fetch returns where some of them are on this machine.
	files []string
	fetch func(files []string) ([]string, error)
}

func (p *part) mapName() string { return strings.TrimPrefix(p.Map, "python:") }

func (p *part) allDropped() error {
	return fmt.Errorf("%s drops all %d records of %s, since it returns None or False for each; return the record, or a dict of its new keys, to keep one",
		p.mapName(), p.info.Dropped, p.info.Name)
}

func (s Split) isRange() bool { return s.From != nil || s.To != nil }

// needsCount reports whether the range depends on how many records there are.
func (s Split) needsCount() bool {
	return s.Percent || s.From != nil && *s.From < 0 || s.To != nil && *s.To < 0
}

// bounds rounds as the package datasets does.
func (s Split) bounds(count int64) (from, to int64) {
	place := func(bound *int64, open int64) int64 {
		if bound == nil {
			return open
		}
		n := *bound
		if s.Percent {
			n = int64(math.RoundToEven(float64(n*count) / 100))
		}
		if *bound < 0 {
			return max(count+n, 0)
		}
		return n
	}
	return place(s.From, 0), place(s.To, math.MaxInt64)
}

func (s Split) rangeText() string {
	if !s.isRange() {
		return ""
	}
	text := func(bound *int64) string {
		switch {
		case bound == nil:
			return ""
		case s.Percent:
			return fmt.Sprint(*bound, "%")
		}
		return fmt.Sprint(*bound)
	}
	return "[" + text(s.From) + ":" + text(s.To) + "]"
}

// describe names a path with what has been chosen of it.
func describe(path string, choices ...string) string {
	if chosen := strings.Join(strings.Fields(strings.Join(choices, " ")), ", "); chosen != "" {
		return path + " (" + chosen + ")"
	}
	return path
}
