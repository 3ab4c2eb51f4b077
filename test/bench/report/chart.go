package report

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart's layout, in pixels.
const (
	columns     = 2
	panelWidth  = 440
	labelWidth  = 130
	longestBar  = 240
	lineHeight  = 20
	titleHeight = 44
	margin      = 16
)

func (r *Report) charted() []*Metric {
	return slices.DeleteFunc(slices.Clone(r.Metrics), func(m *Metric) bool { return !m.Charted || len(m.samples) == 0 })
}

// chart draws a panel of bars for each charted metric. Every scale is linear and starts at zero.
func (r *Report) chart() string {
	var body strings.Builder
	top := margin
	for row := range slices.Chunk(r.charted(), columns) {
		height := 0
		for column, m := range row {
			fmt.Fprintf(&body, "<g transform=\"translate(%d %d)\">\n%s</g>\n", margin+column*panelWidth, top, m.panel())
			height = max(height, titleHeight+len(m.samples)*lineHeight)
		}
		top += height + margin
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>topicfs beside its peers</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s</svg>
`, 2*margin+columns*panelWidth, top, body.String())
}

func (m *Metric) panel() string {
	var out strings.Builder
	better := "lower"
	if m.Unit.isRate() {
		better = "higher"
	}
	fmt.Fprintf(&out, "<text y=\"14\" font-size=\"14\" font-weight=\"bold\">%s</text>\n", html.EscapeString(m.Title))
	fmt.Fprintf(&out, "<text y=\"31\" fill=\"#59636e\">%s; %s is better</text>\n", m.Unit, better)

	ranking := m.ranking()
	largest := max(m.median(ranking[0]), m.median(ranking[len(ranking)-1]))
	for i, name := range ranking {
		y, colour := titleHeight+i*lineHeight, "#afb8c1"
		if name == Subject {
			colour = "#0969da"
		}
		length := max(1, longestBar*m.median(name)/largest)
		fmt.Fprintf(&out, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>", labelWidth-8, y+11, html.EscapeString(name))
		fmt.Fprintf(&out, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"14\" fill=\"%s\"/>", labelWidth, y, length, colour)
		fmt.Fprintf(&out, "<text x=\"%.1f\" y=\"%d\">%s</text>\n", labelWidth+length+6, y+11, number(m.median(name)))
	}
	return out.String()
}
