package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// Collector turns a report into series at each scrape.
type Collector func() *status.Report

// Describe implements prometheus.Collector. It promises nothing, as the series follow the Corefile.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (read Collector) Collect(out chan<- prometheus.Metric) {
	report, all := read(), readings{}
	for _, c := range report.Clusters {
		all.addRecords(c.Name, c.Cluster)
		all.addHostnames(c.Name, c.Hostnames)
		if c.Health != nil {
			all.addHealth(c.Name, c.Health)
		}
		if c.Peers != nil {
			all.addPeers(c.Name, c.Peers)
		}
	}
	if report.Virtual != nil {
		all.addVirtual(view.Home, report.Virtual)
	}
	if report.Capture != nil {
		all.addCapture(view.Home, report.Capture.State)
	}
	all.collect(out)
	collectServices(report.Clusters, out)
	collectMemory(report.Memory, out)
	for _, publisher := range report.Publishers {
		collectPublisher(publisher, out)
	}
}

func (r readings) collect(out chan<- prometheus.Metric) {
	for series, value := range r {
		labels := []string{series.cluster}
		if series.state != "" {
			labels = append(labels, series.state)
		}
		if series.reason != "" {
			labels = append(labels, series.reason)
		}
		out <- prometheus.MustNewConstMetric(series.gauge.desc, series.gauge.kind, value, labels...)
	}
}
