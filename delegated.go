package nomad

import (
	"context"
	"net/netip"
	"time"

	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// How long a query waits for delegated names, if it has no address of its own and if it has.
const (
	maxDelegatedWait   = 4 * time.Second
	briefDelegatedWait = 500 * time.Millisecond
)

// addDelegated adds the addresses of instances that are registered under a name of our zones
// which somebody else answers, as during a move from Consul. Only this server knows who that
// is, so it is asked as for the target of a CNAME.
func (h *handler) addDelegated(ctx context.Context, q *query) {
	result, qtype := &q.result, q.request.Question[0].Qtype
	if qtype == dns.TypeANY {
		qtype = dns.TypeA
	}
	wait := briefDelegatedWait
	if result.Presence == view.Unknown {
		wait = maxDelegatedWait
	}
	parts, complete := []catalog.Part{{Set: result.Set}}, true
	for _, target := range h.lookUpAll(ctx, q, q.view.DelegatedAliases(result.Set), qtype, wait) {
		if target == nil || target.Rcode != dns.RcodeSuccess && target.Rcode != dns.RcodeNameError {
			complete = false
			continue
		}
		for _, record := range target.Answer {
			if record.Header().Rrtype == qtype {
				ip, _ := netip.ParseAddr(dns.Field(record, 1))
				parts = append(parts, catalog.Part{Set: catalog.SetOf(ip.Unmap())})
			}
		}
	}
	result.Set = catalog.Merge(parts)
	if result.Presence == view.Unknown && (len(parts) > 1 || complete && result.Reason == view.AliasDelegated) {
		result.Presence, result.Reason = view.Present, q.view.Home().Stale
	}
}

// lookUpAll returns a reply for each name, in any order, or nil for one that did not come in time.
func (h *handler) lookUpAll(ctx context.Context, q *query, names []string, qtype uint16, wait time.Duration) []*dns.Msg {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	arrived := make(chan *dns.Msg, len(names))
	for _, name := range names {
		// A late look-up must not read the request while the reply is made from it.
		state := request.Request{W: q.w, Req: q.request.Copy()}
		go func() { arrived <- h.lookUpTarget(ctx, state, name, qtype) }()
	}
	replies := make([]*dns.Msg, len(names))
	for i := range replies {
		select {
		case replies[i] = <-arrived:
		case <-ctx.Done():
		}
	}
	return replies
}
