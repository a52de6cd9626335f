package metrics

import (
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

func newPublishDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prometheus.BuildFQName(plugin.Namespace, subsystem, name), help, append([]string{"zone", "owner"}, labels...), nil)
}

var (
	publishWriter   = newPublishDesc("publish_writer", "1 on the server that holds its owner's lease.")
	publishError    = newPublishDesc("publish_error", "1 while the zone cannot be read, or the heartbeat not be written.")
	publishDead     = newPublishDesc("publish_dead_owners", "Other owners that have stopped beating.")
	publishNames    = newPublishDesc("publish_names", "Names that tags ask for or that we claim.", "state")
	publishFailed   = newPublishDesc("publish_failed_name", "1 for each of the first names that cannot be published.", "name", "state")
	publishRequests = newPublishDesc("publish_requests_total", "Requests to the zone's primary.", "kind", "result")
	publishWhole    = newPublishDesc("publish_whole_transfers_total", "Reads that transferred the whole zone.")
	publishRepairs  = newPublishDesc("publish_repairs_total", "Writes that put back what somebody had deleted.")
)

func collectPublisher(s *publish.Status, out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), append([]string{s.Zone, s.Owner}, labels...)...)
	}
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), append([]string{s.Zone, s.Owner}, labels...)...)
	}
	oneIf := map[bool]int{true: 1}

	gauge(publishWriter, oneIf[s.Role == publish.Writer])
	gauge(publishError, oneIf[s.Error != ""])
	gauge(publishDead, s.DeadOwners)
	for _, state := range publish.States() {
		gauge(publishNames, s.Counts[state], string(state))
	}
	// These labels come from jobs, but a Status lists only so many.
	seen := map[string]bool{}
	for _, name := range slices.Concat(s.Unsettled, s.Rejected) {
		label := strings.ToValidUTF8(name.Name, "?")
		if name.State.Failed() && !seen[label] {
			seen[label] = true
			gauge(publishFailed, 1, label, string(name.State))
		}
	}
	for result := range s.Requests.Reads {
		counter(publishRequests, s.Requests.Reads[result], "read", publish.Result(result).String())
		counter(publishRequests, s.Requests.Writes[result], "write", publish.Result(result).String())
	}
	counter(publishWhole, s.Requests.WholeReads)
	counter(publishRepairs, s.Requests.Repairs)
}
