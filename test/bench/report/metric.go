// Package report holds the benchmark's figures, judges them against targets, and renders them.
package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Subject is the contender that targets are about.
const Subject = "topicfs"

// A Unit is what a metric counts. In a rate more is better; in all else, less.
type Unit string

// The units.
const (
	RecordsPerSecond Unit = "records/s"
	MBPerSecond      Unit = "MB/s"
	Microseconds     Unit = "µs"
	Milliseconds     Unit = "ms"
	MiB              Unit = "MiB"
	PercentOfACore   Unit = "% of a core"
	PerRecord        Unit = "per record"
	Requests         Unit = "requests"
)

func (u Unit) isRate() bool { return strings.HasSuffix(string(u), "/s") }

// A Metric is one quantity, measured for several contenders.
type Metric struct {
	Title   string
	Unit    Unit
	Targets []Target
	// Note says how the quantity was measured, where the title does not.
	Note string
	// Charted puts it in the chart.
	Charted bool

	samples map[string][]float64
}

// Add records one sample.
func (m *Metric) Add(contender string, value float64) {
	if m.samples == nil {
		m.samples = map[string][]float64{}
	}
	m.samples[contender] = append(m.samples[contender], value)
}

func (m *Metric) median(contender string) float64 {
	return Quantile(m.samples[contender], 0.5)
}

// ranking lists the contenders, best first.
func (m *Metric) ranking() []string {
	var names []string
	for name := range m.samples {
		names = append(names, name)
	}
	slices.SortFunc(names, func(a, b string) int {
		order := cmp.Compare(m.median(a), m.median(b))
		if m.Unit.isRate() {
			order = -order
		}
		return cmp.Or(order, cmp.Compare(a, b))
	})
	return names
}

// Summary gives the medians on one line.
func (m *Metric) Summary() string {
	var figures []string
	for _, name := range m.ranking() {
		figures = append(figures, name+" "+number(m.median(name)))
	}
	return fmt.Sprintf("%s (%s): %s", m.Title, m.Unit, strings.Join(figures, "; "))
}

// Quantile interpolates between the two nearest samples, of which there must be one at least.
func Quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	position := q * float64(len(sorted)-1)
	below, above := sorted[int(position)], sorted[int(math.Ceil(position))]
	return below + (above-below)*(position-math.Floor(position))
}

// number keeps three significant digits.
func number(value float64) string {
	value, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	switch {
	case value >= 1e6:
		return fmt.Sprintf("%.3gM", value/1e6)
	case value >= 1e4:
		return fmt.Sprintf("%.3gk", value/1e3)
	}
	return strconv.FormatFloat(value, 'f', -1, 64)
}
