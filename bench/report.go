package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

type unit string

const (
	callsPerSecond     unit = "calls/s"
	gigabytesPerSecond unit = "GB/s"
	milliseconds       unit = "ms"
	megabytes          unit = "MB"
)

// enoughOfLimit is the share of the raw limit at which a case passes whatever its ratio.
const enoughOfLimit = 0.7

// result is an entry of results.json. The figures are medians, and those of Ray are null if it was left out.
type result struct {
	Case      string   `json:"case"`
	Unit      unit     `json:"unit"`
	Callboard float64  `json:"callboard"`
	Ray       *float64 `json:"ray"`
	Limit     float64  `json:"limit"`
	// Ratio is above 1 if Callboard is better than Ray.
	Ratio        *float64 `json:"ratio"`
	Target       float64  `json:"target"`
	ShareOfLimit float64  `json:"share_of_limit"`
	// Quartiles has the lower and the upper one of each contender.
	Quartiles map[string][2]float64 `json:"quartiles"`
}

func quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	at := q * float64(len(sorted)-1)
	below, above := sorted[int(at)], sorted[int(math.Ceil(at))]
	return below + (above-below)*(at-math.Floor(at))
}

func (c benchCase) inUnit(sample float64) float64 {
	switch c.unit {
	case callsPerSecond:
		return 1 / sample
	case gigabytesPerSecond:
		return float64(c.settings.Bytes) / sample / 1e9
	case milliseconds:
		return sample * 1e3
	default:
		return sample / 1e6
	}
}

func newResult(c benchCase, callboard, ray, limit []float64) result {
	r := result{Case: c.name, Unit: c.unit, Target: c.target, Quartiles: map[string][2]float64{}}
	median := func(who string, samples []float64) float64 {
		a, b := c.inUnit(quantile(samples, 0.25)), c.inUnit(quantile(samples, 0.75))
		r.Quartiles[who] = [2]float64{min(a, b), max(a, b)}
		return c.inUnit(quantile(samples, 0.5))
	}
	r.Callboard, r.Limit = median("callboard", callboard), median("limit", limit)
	r.ShareOfLimit = quantile(limit, 0.5) / quantile(callboard, 0.5)
	if ray != nil {
		r.Ray, r.Ratio = new(median("ray", ray)), new(quantile(ray, 0.5)/quantile(callboard, 0.5))
	}
	return r
}

// threeDigits never uses an exponent.
func threeDigits(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return humanize.Commaf(rounded)
}

// figure returns a median, and half of the distance between the quartiles as a share of it.
func (r result) figure(who string, median float64) string {
	return fmt.Sprintf("%s ±%.0f%%", threeDigits(median), 50*(r.Quartiles[who][1]-r.Quartiles[who][0])/median)
}

func (r result) row() string {
	ray, ratio, met := "", "", "no"
	if r.Ray != nil {
		ray, ratio = r.figure("ray", *r.Ray), threeDigits(*r.Ratio)+"×"
	}
	switch {
	case r.Ray != nil && *r.Ratio >= r.Target:
		met = "yes"
	case r.ShareOfLimit >= enoughOfLimit:
		met = "by the limit"
	case r.Ray == nil:
		met = ""
	}
	return strings.Join([]string{
		r.Case, string(r.Unit), r.figure("callboard", r.Callboard), ray, r.figure("limit", r.Limit),
		ratio, threeDigits(r.Target) + "×", fmt.Sprintf("%.0f%%", 100*r.ShareOfLimit), met,
	}, "\t| ")
}

// report prints the table, as Markdown that also reads well in a terminal, and writes it and the results to dir.
func report(results []result, dir string) error {
	var table strings.Builder
	aligned := tabwriter.NewWriter(&table, 0, 0, 1, ' ', 0)
	fmt.Fprintln(aligned, "| case\t| unit\t| Callboard\t| Ray\t| raw limit\t| ratio\t| target\t| of the limit\t| met\t|")
	fmt.Fprintln(aligned, strings.Repeat("| ---\t", 9)+"|")
	for _, r := range results {
		fmt.Fprintf(aligned, "| %s\t|\n", r.row())
	}
	encoded, err := json.MarshalIndent(results, "", "  ")
	if err := errors.Join(err, aligned.Flush(), os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	fmt.Print(table.String())
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "results.json"), append(encoded, '\n'), 0o644),
		os.WriteFile(filepath.Join(dir, "table.md"), []byte(table.String()), 0o644),
	)
}
