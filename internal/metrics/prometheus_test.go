package metrics

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metrics/vars"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
)

func TestTheDirectiveRecordsWhatPrometheusDoes(t *testing.T) {
	setUpStock, err := caddy.DirectiveAction("dns", stockDirective)
	if err != nil {
		t.Fatal(err)
	}
	got, want := recordedBy(t, setup), recordedBy(t, setUpStock)
	if len(want) == 0 || !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func answerByName(_ context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	switch r.Question[0].Name {
	case "refused.example.":
		return dns.RcodeRefused, nil
	case "silent.example.":
		return dns.RcodeSuccess, nil
	case "missing.example.":
		return dns.RcodeSuccess, w.WriteMsg(new(dns.Msg).SetRcode(r, dns.RcodeNameError))
	}
	reply := new(dns.Msg).SetReply(r)
	reply.Answer = []dns.RR{test.A("found.example. 5 IN A 192.0.2.1")}
	return dns.RcodeSuccess, w.WriteMsg(reply)
}

// recordedBy returns a line for each series after queries of all kinds, without the durations' values.
func recordedBy(t *testing.T, setUp caddy.SetupFunc) (lines []string) {
	t.Helper()
	c := caddy.NewTestController("dns", "directive")
	c.ServerBlockKeys, dnsserver.GetConfig(c).Zone = []string{"example.:53"}, "example."
	if err := setUp(c); err != nil {
		t.Fatal(err)
	}
	handler := dnsserver.GetConfig(c).Plugin[0](plugin.HandlerFunc(answerByName))

	registry := prometheus.NewRegistry()
	for _, vector := range []*prometheus.MetricVec{
		vars.RequestCount.MetricVec, vars.RequestDo.MetricVec, vars.RequestDuration.MetricVec,
		vars.RequestSize.MetricVec, vars.ResponseSize.MetricVec, vars.ResponseRcode.MetricVec,
	} {
		vector.Reset()
		registry.MustRegister(vector)
	}
	ctx := context.WithValue(t.Context(), dnsserver.Key{}, &dnsserver.Server{Addr: "dns://127.0.0.1:53"})
	ctx = context.WithValue(ctx, dnsserver.ViewKey{}, "inside")
	for _, w := range []dns.ResponseWriter{&test.ResponseWriter{}, &test.ResponseWriter{TCP: true}, &test.ResponseWriter6{}} {
		for _, name := range []string{"found", "found", "missing", "refused", "silent"} {
			for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeMX} {
				query := new(dns.Msg).SetQuestion(name+".example.", qtype)
				for _, r := range []*dns.Msg{query, query.Copy().SetEdns0(1232, false), query.Copy().SetEdns0(1232, true)} {
					_, _ = handler.ServeDNS(ctx, w, r)
				}
			}
		}
	}

	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			line := fmt.Sprint(family.GetName(), series.GetLabel(), series.GetCounter().GetValue(), series.GetHistogram().GetSampleCount())
			if strings.HasSuffix(family.GetName(), "_bytes") {
				line += fmt.Sprint(" ", series.GetHistogram().GetSampleSum())
			}
			lines = append(lines, line)
		}
	}
	return lines
}
