// Package metrics holds the Prometheus series. They are registered once, since a reload must not repeat that.
package metrics

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/coredns/coredns/plugin"
	corednsmetrics "github.com/coredns/coredns/plugin/metrics"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/watch"
)

const subsystem = "nomad"

func newCounter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.NewCounterVec(prometheus.CounterOpts{Namespace: plugin.Namespace, Subsystem: subsystem, Name: name, Help: help}, labels)
}

var (
	// The first two have the names and labels of the stock plugin's.
	successCount   = newCounter("success_requests_total", "Queries answered with NOERROR.", "server", "namespace")
	failedCount    = newCounter("failed_requests_total", "Queries answered with NXDOMAIN, SERVFAIL or REFUSED.", "server", "namespace")
	responseCount  = newCounter("responses_total", "Replies that the plugin wrote.", "server", "rcode")
	truncatedCount = newCounter("truncated_answers_total", "Answers that left out instances for lack of room.", "server")
	requestCount   = newCounter("api_requests_total", "Requests to Nomad that have ended.", "cluster", "endpoint", "result")

	syncDuration = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Namespace: plugin.Namespace,
		Subsystem: subsystem,
		Name:      "sync_duration_seconds",
		Help:      "Time from learning of changes in Nomad to having read them.",
		Buckets:   prometheus.ExponentialBuckets(0.001, 4, 9),
	}, []string{"cluster", "kind"})
)

// RequestObserver counts the requests to a cluster.
func RequestObserver(cluster string) func(string, nomadapi.Fault) {
	return func(endpoint string, fault nomadapi.Fault) {
		requestCount.WithLabelValues(cluster, endpoint, cmp.Or(string(fault), "ok")).Inc()
	}
}

// SyncObserver times how long it takes to catch up with a cluster.
func SyncObserver(cluster string) func(watch.SyncKind, time.Duration) {
	return func(kind watch.SyncKind, took time.Duration) {
		syncDuration.WithLabelValues(cluster, string(kind)).Observe(took.Seconds())
	}
}

// Queries remembers the counters that queries use, since finding one in its
// vector takes a lock.
type Queries struct {
	known sync.Map // of queryLabels to *querySeries
}

type queryLabels struct {
	server, namespace string
	rcode             int
}

type querySeries struct{ outcome, responses, truncated prometheus.Counter }

// Count counts a reply. The namespace must be one that a client cannot make up.
func (c *Queries) Count(ctx context.Context, namespace string, m *dns.Msg) {
	series := c.series(queryLabels{corednsmetrics.WithServer(ctx), namespace, m.Rcode})
	series.outcome.Inc()
	series.responses.Inc()
	if m.Truncated {
		series.truncated.Inc()
	}
}

// maxNamespaceLabels bounds the series, which outlive their namespace, to about 2 MiB.
const maxNamespaceLabels = 1000

var namespaceLabels = labelSet{values: map[string]bool{"": true}}

type labelSet struct {
	mu     sync.Mutex
	values map[string]bool
}

func (s *labelSet) admit(value string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.values) <= maxNamespaceLabels {
		s.values[value] = true
	}
	return s.values[value]
}

func (c *Queries) series(labels queryLabels) *querySeries {
	if series, found := c.known.Load(labels); found {
		return series.(*querySeries)
	}
	if !namespaceLabels.admit(labels.namespace) {
		labels.namespace = ""
		return c.series(labels)
	}
	// Both exist from a namespace's first query on, so that their ratio does.
	success, failed := successCount.WithLabelValues(labels.server, labels.namespace), failedCount.WithLabelValues(labels.server, labels.namespace)
	series := &querySeries{
		outcome:   failed,
		responses: responseCount.WithLabelValues(labels.server, dns.RcodeToString[labels.rcode]),
		truncated: truncatedCount.WithLabelValues(labels.server),
	}
	if labels.rcode == dns.RcodeSuccess {
		series.outcome = success
	}
	c.known.Store(labels, series)
	return series
}
