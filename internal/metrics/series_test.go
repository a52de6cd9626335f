package metrics

import (
	"fmt"
	"testing"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
)

func TestNamespacesThatComeAndGoAddOnlySoManySeries(t *testing.T) {
	var queries Queries
	for i := range 2 * maxNamespaceLabels {
		queries.Count(t.Context(), fmt.Sprint("preview-", i), &dns.Msg{})
	}
	series := make(chan prometheus.Metric, 3*maxNamespaceLabels)
	successCount.Collect(series)
	if want := maxNamespaceLabels + 1; len(series) != want {
		t.Errorf("%d series, want %d with the one for the rest", len(series), want)
	}
}
