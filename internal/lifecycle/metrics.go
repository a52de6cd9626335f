package lifecycle

import "github.com/prometheus/client_golang/prometheus"

func init() { prometheus.MustRegister(newestCollectors{}) }

// newestCollectors reads the newest generation's parts, so what a reload removes leaves no series behind.
type newestCollectors struct{}

// Describe promises nothing, as the series follow the Corefile.
func (newestCollectors) Describe(chan<- *prometheus.Desc) {}

func (newestCollectors) Collect(out chan<- prometheus.Metric) {
	if g := process.newest.Load(); g != nil && !g.stopped.Load() {
		for _, collector := range g.collectors {
			collector.Collect(out)
		}
	}
}
