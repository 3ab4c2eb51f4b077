package report

import (
	"fmt"
	"slices"
)

// A Target is what the subject's median must reach. Make one with Times, Within or Limit.
type Target struct {
	kind        kind
	against     []string
	must, aim   float64
	alternative *Target
}

type kind int

const (
	timesBetter kind = iota
	timesWorse
	absolute
)

// Times wants the subject at least factor times as good as the best of some contenders. With a factor
// of 0 the ratio is only shown.
func Times(factor float64, against ...string) Target {
	return Target{kind: timesBetter, must: factor, against: against}
}

// Within wants it at most factor times as bad.
func Within(factor float64, against ...string) Target {
	return Target{kind: timesWorse, must: factor, against: against}
}

// Limit wants it at least as good as a figure in the metric's unit.
func Limit(figure float64) Target {
	return Target{kind: absolute, must: figure}
}

// Aim adds a harder figure, which is reported but not required.
func (t Target) Aim(figure float64) Target {
	t.aim = figure
	return t
}

// Or lets another target stand in for this one.
func (t Target) Or(other Target) Target {
	t.alternative = &other
	return t
}

// A verdict is a target and how the subject did, in words.
type verdict struct {
	result, must, aim string
	required, met     bool
}

// judge returns false if the subject, or all that it is compared with, went unmeasured.
func (t Target) judge(m *Metric) (verdict, bool) {
	value, label, ok := t.measure(m)
	if !ok {
		return verdict{}, false
	}
	sign, reaches := "≤", func(goal float64) bool { return value <= goal }
	if t.kind == timesBetter || t.kind == absolute && m.Unit.isRate() {
		sign, reaches = "≥", func(goal float64) bool { return value >= goal }
	}
	v := verdict{result: number(value) + label, required: t.must != 0, met: reaches(t.must)}
	if v.required {
		v.must = sign + " " + number(t.must)
	}
	if t.aim != 0 {
		v.aim = fmt.Sprintf("%s %s: %s", sign, number(t.aim), outcome(reaches(t.aim)))
	}
	if t.alternative != nil {
		if other, ok := t.alternative.judge(m); ok {
			v.result, v.must, v.met = v.result+", or "+other.result, v.must+", or "+other.must, v.met || other.met
		}
	}
	return v, true
}

func (t Target) measure(m *Metric) (value float64, label string, ok bool) {
	ranking := m.ranking()
	if !slices.Contains(ranking, Subject) {
		return 0, "", false
	}
	if t.kind == absolute {
		return m.median(Subject), " " + string(m.Unit), true
	}
	best := slices.IndexFunc(ranking, func(name string) bool { return slices.Contains(t.against, name) })
	if best < 0 {
		return 0, "", false
	}
	rival := ranking[best]
	ratio := m.median(Subject) / m.median(rival)
	switch {
	case (t.kind == timesBetter) == m.Unit.isRate():
		return ratio, "× " + rival, true
	case t.kind == timesBetter:
		return 1 / ratio, "× lower than " + rival, true
	}
	return 1 / ratio, "× slower than " + rival, true
}

func outcome(met bool) string {
	if met {
		return "met"
	}
	return "missed"
}
