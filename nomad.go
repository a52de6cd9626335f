// Package nomad is a CoreDNS plugin that serves Nomad's service registry over DNS.
//
// It watches Nomad, holds the records in memory, and answers every query from an
// immutable snapshot. docs/internals/architecture.md shows how the parts fit together.
package nomad

import (
	"context"
	"strings"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/inflight"
	"github.com/corednsnomad/coredns-nomad/internal/lifecycle"
	"github.com/corednsnomad/coredns-nomad/internal/metrics"
	"github.com/corednsnomad/coredns-nomad/internal/reply"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

const pluginName = "nomad"

// handler answers the queries of one stanza. It is complete before the first, and
// stays usable after shutdown, when queries still arrive.
type handler struct {
	lifecycle.Block
	next  plugin.Handler
	ready func() bool
	// recursive is set if the server also resolves names that are not ours.
	recursive bool
	// sharedZones are the reverse zones that fall through by default.
	sharedZones []string

	queries metrics.Queries
	waiting waiters
}

// Name implements plugin.Handler.
func (*handler) Name() string { return pluginName }

// ServeDNS implements plugin.Handler.
//
// Each query runs on a new goroutine, whose stack CoreDNS has already grown once. Beyond
// about 2 KiB of frames it is copied again, which costs more than the look-up. That is
// why large values go by pointer from here down. BenchmarkServeDNSOnNewStack shows it.
func (h *handler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if len(h.Allow) > 0 && !comesFrom(w, h.Allow) {
		return h.refuse(ctx, w, r, clientNotAllowed)
	}
	question := &r.Question[0]
	name := strings.ToLower(question.Name)
	zone := h.Zones.Match(name)
	switch {
	case zone == nil && h.explainsOutside(r):
		return h.explainOutside(ctx, w, r)
	case zone == nil:
		return passOn(ctx, h.next, w, r)
	case r.Opcode != dns.OpcodeQuery:
		return dns.RcodeNotImplemented, nil
	case question.Qclass != dns.ClassINET, question.Qtype == dns.TypeAXFR, question.Qtype == dns.TypeIXFR:
		return dns.RcodeRefused, nil
	}

	q := query{w: w, request: r, zone: zone, name: name, view: h.Live.Current()}
	q.view.Find(&q.result, zone, name, question.Qtype == dns.TypeA || question.Qtype == dns.TypeAAAA || question.Qtype == dns.TypeANY)
	if h.Explain && q.result.Name.IsExplanation() {
		return h.explain(ctx, &q)
	}
	if q.result.Presence != view.Present && h.next != nil && h.Fall.Through(name) {
		return h.fallThrough(ctx, &q)
	}
	return h.answer(ctx, &q)
}

// A reply is large from about 4 KiB on.
const manyMembers, smallMessage = 50, 4096

func (h *handler) answer(ctx context.Context, q *query) (int, error) {
	if set := q.result.Set; set != nil && set.Members.Len() > manyMembers && !q.result.Delegated {
		return h.answerMany(ctx, q)
	}
	return h.send(ctx, q)
}

func (h *handler) answerMany(ctx context.Context, q *query) (rcode int, err error) {
	if (&request.Request{W: q.w, Req: q.request}).Size() <= smallMessage {
		return h.send(ctx, q)
	}
	if !inflight.BuildLarge(func() { rcode, err = h.send(ctx, q) }) {
		return dns.RcodeServerFailure, nil
	}
	return rcode, err
}

func (h *handler) send(ctx context.Context, q *query) (int, error) {
	b := reply.To(q.w, q.request)
	b.RecursionAvailable = h.recursive
	h.addRecords(ctx, &b, q)
	h.queries.Count(ctx, q.view.KnownNamespace(&q.result), b.Msg)
	// Any other code would make the server write a second reply.
	return dns.RcodeSuccess, q.w.WriteMsg(b.Msg)
}

// comesFrom is not inlined, to keep its addresses out of the frame of ServeDNS.
//
//go:noinline
func comesFrom(w dns.ResponseWriter, networks config.Networks) bool {
	return networks.Contains(reply.Client(w))
}

var clientNotAllowed = &view.Reason{Cause: view.Refused, Text: "the client is not in an allowed network"}

func (h *handler) refuse(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, why *view.Reason) (int, error) {
	b := reply.To(w, r)
	b.Rcode, b.Authoritative = dns.RcodeRefused, false
	b.AddExtendedError(why)
	h.queries.Count(ctx, "", b.Msg)
	return dns.RcodeSuccess, w.WriteMsg(b.Msg)
}
