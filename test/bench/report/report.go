package report

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The files that Save writes.
const (
	MarkdownFile = "results.md"
	ChartFile    = "results.svg"
)

// A Report is all that one run found.
type Report struct {
	Setting  []string
	Metrics  []*Metric
	Failures []string
}

// New adds a metric to the report.
func (r *Report) New(m Metric) *Metric {
	r.Metrics = append(r.Metrics, &m)
	return &m
}

// Save writes the Markdown and the chart into a folder.
func (r *Report) Save(dir string) error {
	return errors.Join(
		os.MkdirAll(dir, 0o755),
		os.WriteFile(filepath.Join(dir, MarkdownFile), []byte(r.Markdown()), 0o644),
		os.WriteFile(filepath.Join(dir, ChartFile), []byte(r.chart()), 0o644),
	)
}

// Markdown renders every figure, and then every target with its verdict.
func (r *Report) Markdown() string {
	var out strings.Builder
	out.WriteString("# Benchmark results\n\n")
	for _, line := range r.Setting {
		fmt.Fprintf(&out, "- %s\n", line)
	}
	if len(r.charted()) > 0 {
		fmt.Fprintf(&out, "\n![The main figures as bars](%s)\n", ChartFile)
	}
	r.writeFigures(&out)
	r.writeTargets(&out)
	if len(r.Failures) > 0 {
		fmt.Fprintf(&out, "\n## Failed\n\n```\n%s\n```\n", strings.Join(r.Failures, "\n"))
	}
	return out.String()
}

func (r *Report) writeFigures(out *strings.Builder) {
	out.WriteString("\n## Figures\n")
	for _, m := range r.Metrics {
		if len(m.samples) == 0 {
			continue
		}
		fmt.Fprintf(out, "\n### %s\n\n", m.Title)
		if m.Note != "" {
			fmt.Fprintf(out, "%s\n\n", m.Note)
		}
		fmt.Fprintf(out, "| | Median, %s | Range | Runs |\n|---|--:|--:|--:|\n", m.Unit)
		for _, name := range m.ranking() {
			samples := m.samples[name]
			fmt.Fprintf(out, "| %s | %s | %s to %s | %d |\n",
				name, number(m.median(name)), number(slices.Min(samples)), number(slices.Max(samples)), len(samples))
		}
	}
}

func (r *Report) writeTargets(out *strings.Builder) {
	out.WriteString("\n## Targets\n\nWhere a target names several contenders, the best of them counts.\n\n")
	out.WriteString("| Work | topicfs | Must reach | Aim |\n|---|---|---|---|\n")
	var met, missed, unmeasured int
	for _, m := range r.Metrics {
		for _, target := range m.Targets {
			v, measured := target.judge(m)
			switch {
			case !measured:
				if target.must != 0 {
					unmeasured++
				}
				continue
			case v.required && v.met:
				met++
				v.must += ": met"
			case v.required:
				missed++
				v.must += ": **missed**"
			}
			fmt.Fprintf(out, "| %s | %s | %s | %s |\n", m.Title, v.result, v.must, v.aim)
		}
	}
	fmt.Fprintf(out, "\n%d met, %d missed, %d not measured.\n", met, missed, unmeasured)
}
