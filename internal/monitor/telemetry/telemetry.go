// Package telemetry writes Prometheus metrics. Nothing is registered or kept:
// each scrape reads the figures from where they live anyway.
//
// It uses Prometheus's encoder without its client, whose start-up work would be
// repeated in every supervisor and built-in actor.
package telemetry

import (
	"net/http"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
)

// Scrape collects one reading of a process's metrics.
type Scrape struct {
	families []*dto.MetricFamily
	byName   map[string]*dto.MetricFamily
}

// Gauge adds a value that can rise and fall. Labels alternate names and values, and the values may be any text.
func (s *Scrape) Gauge(name, help string, value float64, labels ...string) {
	s.add(name, help, dto.MetricType_GAUGE, &dto.Metric{Gauge: &dto.Gauge{Value: &value}}, labels)
}

// Counter is [Scrape.Gauge] for a value that only rises.
func (s *Scrape) Counter(name, help string, value float64, labels ...string) {
	s.add(name, help, dto.MetricType_COUNTER, &dto.Metric{Counter: &dto.Counter{Value: &value}}, labels)
}

// Flag is [Scrape.Gauge] for a value that is 1 or 0.
func (s *Scrape) Flag(name, help string, holds bool, labels ...string) {
	value := 0.0
	if holds {
		value = 1
	}
	s.Gauge(name, help, value, labels...)
}

func (s *Scrape) add(name, help string, kind dto.MetricType, metric *dto.Metric, labels []string) {
	for i := 0; i < len(labels); i += 2 {
		// One value that is not UTF-8 would make Prometheus drop the whole scrape.
		metric.Label = append(metric.Label, &dto.LabelPair{Name: &labels[i], Value: new(strings.ToValidUTF8(labels[i+1], "\uFFFD"))})
	}
	family := s.byName[name]
	if family == nil {
		family = &dto.MetricFamily{Name: &name, Help: &help, Type: &kind}
		s.byName[name], s.families = family, append(s.families, family)
	}
	family.Metric = append(family.Metric, metric)
}

// Handler serves what measure adds, and the figures of the process itself.
func Handler(measure func(*Scrape)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s := &Scrape{byName: map[string]*dto.MetricFamily{}}
		measure(s)
		s.process()
		w.Header().Set("Content-Type", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
		for _, family := range s.families {
			if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
				return // the scraper has gone
			}
		}
	})
}
