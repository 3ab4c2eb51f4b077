package report

import "testing"

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		unit   Unit
		target Target
		result string
		met    bool
	}{
		{RecordsPerSecond, Times(2, "five"), "2× five", true},
		{RecordsPerSecond, Times(1, "five", "twenty", "absent"), "0.5× twenty", false},
		{Microseconds, Times(2, "twenty"), "2× lower than twenty", true},
		{Microseconds, Times(1, "five", "twenty"), "0.5× lower than five", false},
		{Microseconds, Within(2, "five"), "2× five", true},
		{Microseconds, Within(1.5, "five"), "2× five", false},
		{MiB, Limit(9), "10 MiB", false},
		{MBPerSecond, Limit(9), "10 MB/s", true},
		{MBPerSecond, Limit(11).Or(Times(0.25, "twenty")), "10 MB/s, or 0.5× twenty", true},
	} {
		m := &Metric{Unit: c.unit}
		for _, sample := range []float64{1000, 10, 1} {
			m.Add(Subject, sample)
		}
		m.Add("five", 5)
		m.Add("twenty", 20)
		if v, ok := c.target.judge(m); !ok || v.result != c.result || v.met != c.met {
			t.Errorf("got %+v, want %q and met=%t", v, c.result, c.met)
		}
		if _, ok := Times(1, "absent").judge(m); ok {
			t.Error("judged against a contender that was not measured")
		}
	}
}
