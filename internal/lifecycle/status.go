package lifecycle

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/corednsnomad/coredns-nomad/internal/metrics"
	"github.com/corednsnomad/coredns-nomad/internal/status"
)

func init() { prometheus.MustRegister(metrics.Collector(newestReport)) }

// newestReport reads the newest generation's parts, so what a reload removes leaves no series behind.
func newestReport() *status.Report {
	var sources []*status.Source
	if g := process.newest.Load(); g != nil && !g.stopped.Load() {
		for _, b := range g.blocks {
			sources = append(sources, &b.Status)
		}
	}
	return status.Full(sources...)
}

// buildStatus comes last, when the parts that it tells of are there.
func buildStatus(g *Generation) error {
	for _, b := range g.blocks {
		b.Status.Options, b.Status.Live = &b.Options, b.Live
		for _, c := range b.clusters {
			b.Status.Clusters = append(b.Status.Clusters, status.ClusterParts{Hostnames: c.hostnames, Health: c.health, Peers: c.group})
		}
	}
	return nil
}
