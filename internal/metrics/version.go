package metrics

import (
	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/corednsnomad/coredns-nomad/internal/version"
)

func init() {
	promauto.NewGauge(prometheus.GaugeOpts{
		Namespace: plugin.Namespace, Subsystem: subsystem, Name: "build_info",
		Help: "1, with the plugin's version.", ConstLabels: prometheus.Labels{"version": version.String()},
	}).Set(1)
}
