package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"topicfs/internal/base/budget"
)

// memoryGauges show the pools of the budget.
func memoryGauges() (gauges []prometheus.Collector) {
	for _, pool := range budget.Pools() {
		gauge := func(name, help string, value func(held, waiting int) int) prometheus.Collector {
			opts := prometheus.GaugeOpts{Name: "topicfs_" + name, Help: help, ConstLabels: prometheus.Labels{"pool": pool.Name()}}
			return prometheus.NewGaugeFunc(opts, func() float64 { return float64(value(pool.Usage())) })
		}
		gauges = append(gauges,
			gauge("memory_held_bytes", "Memory that callers make the server hold.", func(held, _ int) int { return held }),
			gauge("memory_waiters", "Calls that wait for memory.", func(_, waiting int) int { return waiting }))
	}
	return gauges
}
