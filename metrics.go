package nomad

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/metrics"
)

func init() { prometheus.MustRegister(metrics.Collector(readGauges)) }

// readGauges reports the clusters of the newest generation.
func readGauges(readings metrics.Readings) {
	g := process.newest.Load()
	if g == nil || g.stopped.Load() {
		return
	}
	if g.router != nil {
		readings.AddVirtual(config.Home, g.router.Stats())
	}
	seen := map[*cluster]bool{}
	for _, s := range g.stanzas {
		v := s.live.Current()
		for i, c := range s.clusters {
			if seen[c] {
				continue
			}
			seen[c] = true
			readings.AddRecords(c.settings.Name, &v.Clusters[i])
			readings.AddHostnames(c.settings.Name, c.hostnames.Stats())
			if c.group != nil {
				readings.AddPeers(c.settings.Name, c.group)
			}
			if c.health != nil {
				readings.AddHealth(c.settings.Name, c.health.Stats())
			}
		}
	}
}
