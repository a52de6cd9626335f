package rig

import (
	"fmt"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Series is one line of a scrape.
type Series struct {
	Labels map[string]string
	Value  float64
}

// Scrape returns every series by its name. A histogram is under its _bucket,
// _sum and _count names.
func (c *CoreDNS) Scrape(t T) map[string][]Series {
	t.Helper()
	scrape, err := c.TryScrape()
	Must(t, err)
	return scrape
}

// TryScrape is Scrape that returns its error.
func (c *CoreDNS) TryScrape() (map[string][]Series, error) {
	text, err := Get("http://" + Loopback(c.MetricsPort) + "/metrics")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	scrape := map[string][]Series{}
	for _, family := range families {
		samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		if err != nil {
			return nil, err
		}
		for _, sample := range samples {
			labels := map[string]string{}
			for label, value := range sample.Metric {
				labels[string(label)] = string(value)
			}
			name := labels[model.MetricNameLabel]
			delete(labels, model.MetricNameLabel)
			scrape[name] = append(scrape[name], Series{Labels: labels, Value: float64(sample.Value)})
		}
	}
	return scrape, nil
}

// Metric sums the series of a name that have all the labels, each given as
// "label=value". With no such series it is 0.
func (c *CoreDNS) Metric(t T, name string, labels ...string) float64 {
	t.Helper()
	return sumOf(c.Scrape(t)[name], labels)
}

func sumOf(all []Series, labels []string) (sum float64) {
	for _, series := range all {
		if series.has(labels) {
			sum += series.Value
		}
	}
	return sum
}

// AwaitMetric waits until Metric gives want.
func (c *CoreDNS) AwaitMetric(t T, want float64, name string, labels ...string) {
	t.Helper()
	Eventually(t, func() error {
		scrape, err := c.TryScrape()
		if got := sumOf(scrape[name], labels); err == nil && got != want {
			return fmt.Errorf("%s%q is %v, want %v", name, labels, got, want)
		}
		return err
	})
}

func (s Series) has(labels []string) bool {
	for _, pair := range labels {
		if label, value, _ := strings.Cut(pair, "="); s.Labels[label] != value {
			return false
		}
	}
	return true
}
