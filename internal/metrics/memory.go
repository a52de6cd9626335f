package metrics

import (
	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

func newMemoryDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(prometheus.BuildFQName(plugin.Namespace, subsystem, name), help, []string{"part"}, nil)
}

var (
	memoryUsed      = newMemoryDesc("memory_used_bytes", "What a part holds.")
	memoryShare     = newMemoryDesc("memory_share_bytes", "What a part may hold; 0 if there is no limit.")
	memoryRefusals  = newMemoryDesc("memory_refusals_total", "Times that a part was past its share.")
	memoryExhausted = newMemoryDesc("memory_exhausted", "1 while a part leaves something out, and for 2 minutes after a refusal.")
)

func collectMemory(shares []memory.Usage, out chan<- prometheus.Metric) {
	for _, usage := range shares {
		part, exhausted := string(usage.Part), 0.0
		if usage.Exhausted {
			exhausted = 1
		}
		out <- prometheus.MustNewConstMetric(memoryUsed, prometheus.GaugeValue, float64(usage.Used), part)
		out <- prometheus.MustNewConstMetric(memoryShare, prometheus.GaugeValue, float64(usage.Limit), part)
		out <- prometheus.MustNewConstMetric(memoryRefusals, prometheus.CounterValue, float64(usage.Refusals), part)
		out <- prometheus.MustNewConstMetric(memoryExhausted, prometheus.GaugeValue, exhausted, part)
	}
}
