package planner

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/callboard/callboard/internal/base/pipefile"
)

// wholeShare is what the shares of weighted paths add up to, but for rounding.
const wholeShare = 1 << 40

// Part is what one of the data's paths has come to.
type Part struct {
	// Name is the path, with its subset, split and commit.
	Name    string `json:"name"`
	Records int64  `json:"records"`
	// Dropped counts the records that its map has left out.
	Dropped int64 `json:"dropped,omitempty"`
	// Share is its weight as a whole number, or 0 if the paths have none.
	Share uint64 `json:"share,omitempty"`
}

// Weighted reports whether prompts are drawn from the parts by their shares.
func (d *Data) Weighted() bool { return len(d.Parts) > 0 && d.Parts[0].Share > 0 }

func sharesOf(paths []pipefile.DataPath) []uint64 {
	var total float64
	for _, path := range paths {
		total += path.Weight
	}
	shares := make([]uint64, len(paths))
	for i, path := range paths {
		if path.Weight > 0 {
			shares[i] = max(uint64(math.Round(path.Weight/total*wholeShare)), 1)
		}
	}
	return shares
}

// nameData names the records in messages.
func nameData(files pipefile.Files) string {
	var names []string
	for _, path := range files.Selected() {
		var details []string
		for _, detail := range []string{path.Subset, path.Split} {
			if detail != "" {
				details = append(details, detail)
			}
		}
		if path.Weight > 0 {
			details = append(details, fmt.Sprintf("weight %g", path.Weight))
		}
		if len(details) > 0 {
			path.Path += " (" + strings.Join(details, ", ") + ")"
		}
		if path.Map != "" {
			path.Path += " as mapped by " + path.Map[strings.LastIndexByte(path.Map, ':')+1:]
		}
		names = append(names, path.Path)
	}
	return strings.Join(names, ", ")
}

// readerConfig has all that the reader needs to find its records.
func (c *flowCompiler) readerConfig() map[string]any {
	var paths []string
	var parts []map[string]any
	shares := sharesOf(c.files.Paths)
	for i, path := range c.files.Selected() {
		hub, _ := pipefile.ParseHubPath(path.Path) // Parse has checked both
		split, _ := pipefile.ParseSplit(path.Split)
		part := map[string]any{"subset": path.Subset, "split": split, "map": path.Map, "share": shares[i]}
		if hub != nil {
			part["hub"] = hub
		}
		paths, parts = append(paths, path.Path), append(parts, part)
	}
	key := c.section + "data"
	config := map[string]any{
		"paths": paths, "parts": parts, "format": c.files.Format, "separator": c.files.Separator, "mapping": c.files.Columns, "key": key, "seed": c.file.Seed,
	}
	if !c.evaluates() {
		config["source"] = defaultSourceColumn
	}
	if commits := c.Commits[key]; commits != nil {
		config["commits"] = commits
	}
	return config
}

// pinData takes in what the reader has found, and has a reader that restarts find the same.
func (c *flowCompiler) pinData(found Inspection, config map[string]any) {
	c.sources, c.Data.Records, c.Data.Digest, c.Data.Commits, c.Data.Warnings = found.Sources, found.Records, found.Digest, found.Commits, found.Warnings
	if config["digest"] = found.Digest; found.Commits != nil {
		config["commits"] = found.Commits
	}
	c.Data.Parts = found.Parts
	for i, share := range sharesOf(c.files.Paths)[:len(found.Parts)] {
		c.Data.Parts[i].Share = share
	}
}

// writeParts has a line for each path, where that says more than the data's own line.
func (d *Data) writeParts(text io.Writer, drawn int64) {
	for _, part := range d.Parts {
		var line string
		if part.Dropped > 0 {
			line = fmt.Sprintf(", without the %d that the map drops", part.Dropped)
		}
		if share := float64(part.Share) / wholeShare; share > 0 {
			line += fmt.Sprintf("; %.3g%% of the prompts (passes: %.3g)", 100*share, share*float64(drawn)/float64(part.Records))
		}
		if line != "" || len(d.Commits) > 0 {
			fmt.Fprintf(text, "  %s: %d records%s\n", part.Name, part.Records, line)
		}
	}
}
