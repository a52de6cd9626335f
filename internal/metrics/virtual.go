package metrics

import (
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/corednsnomad/coredns-nomad/internal/virtual"
)

var (
	virtualServicesGauge = newGauge(summed, "virtual_services", "Services, by what their virtual name does on this node.", "state")
	virtualUnreadGauge   = newGauge(summed, "virtual_unread_allocations", "Instances on this node whose port mapping has not been read.")
	virtualFailingGauge  = newGauge(highest, "virtual_rules_failing", "1 while the rules of virtual addresses cannot be written.")

	virtualWrites = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Namespace: plugin.Namespace,
		Subsystem: subsystem,
		Name:      "virtual_write_duration_seconds",
		Help:      "Time taken by a transaction on the nftables table.",
		Buckets:   prometheus.ExponentialBuckets(0.001, 4, 7),
	}, []string{"kind", "result"})
)

// ObserveVirtualWrite times a transaction.
func ObserveVirtualWrite(kind virtual.WriteKind, took time.Duration, err error) {
	result := "ok"
	if err != nil {
		result = "error"
	}
	virtualWrites.WithLabelValues(string(kind), result).Observe(took.Seconds())
}

// addVirtual reads the node's router, under the name of the node's cluster.
func (r readings) addVirtual(name string, stats *virtual.Stats) {
	for state, count := range stats.Services {
		r.add(virtualServicesGauge, name, virtual.State(state).String(), float64(count))
	}
	r.add(virtualUnreadGauge, name, "", float64(stats.Unread))
	r.add(virtualFailingGauge, name, "", 0)
	if stats.Failing {
		r.add(virtualFailingGauge, name, "", 1)
	}
}
