package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// fallbackDirective marks a Corefile that stands in for a broken one. Its server
// block is never ready, which stops the deployment that brought the mistake.
const fallbackDirective = "fallback"

var servingFallback = promauto.NewGauge(prometheus.GaugeOpts{
	Name: "coredns_corefile_fallback",
	Help: "1 if another Corefile is served in place of one that failed.",
})

func init() {
	plugin.Register(fallbackDirective, func(c *caddy.Controller) error {
		servingFallback.Set(1)
		dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler { return notReady{next} })
		return nil
	})
}

var readyLine = regexp.MustCompile(`(?m)^[ \t]*ready\s`)

// markAsFallback adds the directive to each server block that reports its readiness.
func markAsFallback(corefile []byte) []byte {
	return readyLine.ReplaceAll(corefile, []byte(fallbackDirective+"\n$0"))
}

// notReadyName holds the cause, because the ready plugin answers with the names of those
// that are not ready, and Nomad shows that answer. It asks only names that are directives.
var notReadyName = fmt.Sprintf("%s: %.1000s", fallbackDirective, strings.Join(strings.Fields(os.Getenv(causeVariable)), " "))

type notReady struct{ next plugin.Handler }

func (notReady) Name() string { return notReadyName }
func (notReady) Ready() bool  { return false }

func (n notReady) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	return plugin.NextOrFailure(n.Name(), n.next, ctx, w, r)
}
