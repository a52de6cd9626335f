package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/status"
)

var serviceGauge = newGauge(summed, "service_instances", "A service's instances. Only hubs, and servers without peers, tell.", "namespace", "service", "state")

// bytesPerService is about what its series take while a scrape is gathered.
const bytesPerService = 1400

// maxLabel is longer than any name that DNS can serve.
const maxLabel = 128

// collectServices gives a state other than healthy only while it has instances. A missing service has
// unhealthy all the same, by which the alert tells it from one whose instances are all skipped.
func collectServices(clusters []status.Cluster, out chan<- prometheus.Metric) {
	limit, _ := memory.ProcessLimit()
	label := func(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxLabel)], "?") }
	// A repeated series would fail the whole scrape.
	all := map[[4]string]int{}
	for _, c := range clusters {
		if !c.Watched || c.Unusable != nil {
			continue
		}
		for _, t := range c.Tallies(limit.Share(memory.StatusPage) / 2 / bytesPerService / len(clusters)) {
			for state, count := range map[string]int{"healthy": t.Healthy, "unhealthy": t.Unhealthy, "skipped": t.Skipped} {
				if count > 0 || state == "healthy" || state == "unhealthy" && t.Total() == 0 {
					all[[4]string{c.Name, label(t.Namespace), label(t.Service), state}] += count
				}
			}
		}
	}
	for labels, count := range all {
		out <- prometheus.MustNewConstMetric(serviceGauge.desc, serviceGauge.kind, float64(count), labels[:]...)
	}
}
