package metrics

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	corednsmetrics "github.com/coredns/coredns/plugin/metrics"
	"github.com/coredns/coredns/plugin/metrics/vars"
	"github.com/coredns/coredns/plugin/pkg/dnstest"
	"github.com/coredns/coredns/plugin/pkg/rcode"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
)

// Directive is prometheus, with the same options and series, for a block of one zone.
// That plugin looks five series up for each query, which adds a sixth to the cost of a cached name.
const Directive = "nomad_prometheus"

const stockDirective = "prometheus"

// Register makes the directive known, in the place of prometheus.
func Register() {
	plugin.Register(Directive, setup)
	dnsserver.Directives = slices.Insert(slices.Clone(dnsserver.Directives), max(slices.Index(dnsserver.Directives, stockDirective), 0), Directive)
}

func setup(c *caddy.Controller) error {
	if len(c.ServerBlockKeys) > 1 {
		return plugin.Error(Directive, c.Err("expected a server block of one zone"))
	}
	setUpStock, err := caddy.DirectiveAction("dns", stockDirective)
	if err != nil {
		return plugin.Error(Directive, err)
	}
	if err := setUpStock(c); err != nil {
		return err
	}
	config := dnsserver.GetConfig(c)
	last := len(config.Plugin) - 1
	stock := config.Plugin[last]
	config.Plugin[last] = func(next plugin.Handler) plugin.Handler {
		return &addressQueries{stock: stock(next), next: next, zone: config.Zone}
	}
	return nil
}

// addressQueries records those for A and AAAA, and leaves the rarer kinds to prometheus.
type addressQueries struct {
	stock, next plugin.Handler
	zone        string
	known       sync.Map // of stockLabels to *stockSeries
}

func (*addressQueries) Name() string { return Directive }

type stockLabels struct {
	server, view, proto string
	family, rcode       int
	qtype               uint16
	written             bool
}

type stockSeries struct {
	requests, responses                 prometheus.Counter
	duration, requestSize, responseSize prometheus.Observer
}

func (h *addressQueries) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	query := request.Request{W: w, Req: r}
	qtype := query.QType()
	if qtype != dns.TypeA && qtype != dns.TypeAAAA || query.Do() || h.next == nil {
		return h.stock.ServeDNS(ctx, w, r)
	}
	requestSize, reply := r.Len(), dnstest.NewRecorder(w)
	status, err := h.next.ServeDNS(ctx, reply, r)
	if !plugin.ClientWrite(status) {
		reply.Rcode = status
	}
	series := h.series(stockLabels{corednsmetrics.WithServer(ctx), corednsmetrics.WithView(ctx), query.Proto(), query.Family(), reply.Rcode, qtype, reply.Len > 0})
	series.requests.Inc()
	series.responses.Inc()
	series.duration.Observe(time.Since(reply.Start).Seconds())
	series.requestSize.Observe(float64(requestSize))
	series.responseSize.Observe(float64(reply.Len))
	return status, err
}

func (h *addressQueries) series(labels stockLabels) *stockSeries {
	if series, found := h.known.Load(labels); found {
		return series.(*stockSeries)
	}
	var writer string
	if labels.written {
		writer = h.next.Name()
	}
	series := &stockSeries{
		requests:     vars.RequestCount.WithLabelValues(labels.server, h.zone, labels.view, labels.proto, strconv.Itoa(labels.family), dns.TypeToString[labels.qtype]),
		responses:    vars.ResponseRcode.WithLabelValues(labels.server, h.zone, labels.view, rcode.ToString(labels.rcode), writer),
		duration:     vars.RequestDuration.WithLabelValues(labels.server, h.zone, labels.view),
		requestSize:  vars.RequestSize.WithLabelValues(labels.server, h.zone, labels.view, labels.proto),
		responseSize: vars.ResponseSize.WithLabelValues(labels.server, h.zone, labels.view, labels.proto),
	}
	h.known.Store(labels, series)
	return series
}
