package nomad

import (
	"context"
	"slices"

	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/reply"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

var targetFailed = &view.Reason{Cause: view.Other, Text: "the target of the locality's CNAME did not resolve"}

// followCNAME answers with a locality's CNAME, and with what this server has for its
// target: stub resolvers do not follow one themselves. Only here, and for a
// delegated alias, may a query wait on the network.
func (h *handler) followCNAME(ctx context.Context, b *reply.Builder, q *query) {
	result, state := &q.result, request.Request{W: q.w, Req: q.request}
	b.AddCNAME(result.CNAME, h.TTL)
	if state.QType() == dns.TypeCNAME || state.QType() == dns.TypeANY {
		return
	}
	switch target := h.lookUpTarget(ctx, state, result.CNAME, state.QType()); {
	case target == nil || !slices.Contains([]int{dns.RcodeSuccess, dns.RcodeNameError, dns.RcodeRefused}, target.Rcode):
		result.Presence, result.Reason = view.Unknown, targetFailed // A bare CNAME would read as "no such record".
	case target.Rcode == dns.RcodeRefused:
		// Not this server's to answer: a recursive resolver in front of us can.
	case result.UnknownTier != nil && (target.Rcode == dns.RcodeNameError || len(target.Answer) == 0):
		result.Presence, result.Reason = view.Unknown, result.UnknownTier
	default:
		b.AddFollowed(target)
	}
}
