package metrics

import (
	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/health"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// gauge is a figure of a cluster that is read when Prometheus asks.
type gauge struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	// worst takes the highest of the clusters that share a name, rather than their sum.
	worst bool
}

func newGauge(g gauge, name, help string, labels ...string) *gauge {
	g.desc = prometheus.NewDesc(prometheus.BuildFQName(plugin.Namespace, subsystem, name), help, append([]string{"cluster"}, labels...), nil)
	return &g
}

var (
	summed  = gauge{kind: prometheus.GaugeValue}
	highest = gauge{kind: prometheus.GaugeValue, worst: true}
	counted = gauge{kind: prometheus.CounterValue}

	stateGauge     = newGauge(highest, "cluster_state", "1 for the state that the cluster's data is in.", "state")
	ageGauge       = newGauge(highest, "data_age_seconds", "Time since the data last followed Nomad; 0 while it does.")
	servicesGauge  = newGauge(summed, "services", "Services in the record set.")
	instancesGauge = newGauge(summed, "instances", "Instances in the record set.", "state")
	badTagsGauge   = newGauge(summed, "invalid_tags", "dns.* tags that are ignored for a bad value.")

	hostnamesGauge   = newGauge(summed, "hostnames", "Distinct hostnames among the addresses.", "state")
	hostQueriesGauge = newGauge(counted, "hostname_queries_total", "Queries sent to resolve hostnames.")
	hostErrorsGauge  = newGauge(counted, "hostname_failures_total", "Look-ups of hostnames that no resolver answered.")

	healthAllocsGauge     = newGauge(summed, "health_allocations", "Allocations whose checks are polled.")
	healthUnreadableGauge = newGauge(summed, "health_unreadable_allocations", "Allocations whose last poll failed.")
	healthAgeGauge        = newGauge(highest, "health_oldest_result_seconds", "Age of the oldest check result.")
	healthPollsGauge      = newGauge(counted, "health_polls_total", "Polls of an allocation's checks.")
	healthErrorsGauge     = newGauge(counted, "health_poll_failures_total", "Polls that failed.")
)

type gaugeSeries struct {
	gauge          *gauge
	cluster, state string
	// reason is a third label, for the few series that have one.
	reason string
}

// readings merges the clusters of one name, as when two server blocks each have a home.
type readings map[gaugeSeries]float64

func (r readings) add(g *gauge, cluster, state string, value float64) {
	if series := (gaugeSeries{gauge: g, cluster: cluster, state: state}); g.worst {
		r[series] = max(r[series], value)
	} else {
		r[series] += value
	}
}

func (r readings) addRecords(name string, cluster *view.Cluster) {
	for _, possible := range []string{view.StateLoading, view.StateCurrent, view.StateStale, view.StateExpired} {
		r.add(stateGauge, name, possible, 0)
	}
	r.add(stateGauge, name, cluster.State(), 1)
	r.add(ageGauge, name, "", cluster.Status.Age().Seconds())
	r.add(servicesGauge, name, "", float64(cluster.Counts.Services))
	for state, count := range cluster.Counts.Instances {
		r.add(instancesGauge, name, catalog.State(state).String(), float64(count))
	}
	r.add(badTagsGauge, name, "", float64(cluster.Counts.BadTags))
}

func (r readings) addHostnames(name string, stats hostnames.Stats) {
	r.add(hostnamesGauge, name, "resolved", float64(stats.Names-stats.Unresolved))
	r.add(hostnamesGauge, name, "unresolved", float64(stats.Unresolved))
	r.add(hostnamesGauge, name, "over_limit", float64(stats.OverLimit))
	r.add(hostQueriesGauge, name, "", float64(stats.Queries))
	r.add(hostErrorsGauge, name, "", float64(stats.Failures))
}

func (r readings) addHealth(name string, stats *health.Stats) {
	r.add(healthAllocsGauge, name, "", float64(stats.Allocations))
	r.add(healthUnreadableGauge, name, "", float64(stats.Unreadable))
	r.add(healthAgeGauge, name, "", stats.OldestResult.Seconds())
	r.add(healthPollsGauge, name, "", float64(stats.Polls))
	r.add(healthErrorsGauge, name, "", float64(stats.Failures))
}
