package nomad

import (
	"context"
	"errors"
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/reply"
	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// query is a request, and what the look-up found for it.
type query struct {
	w       dns.ResponseWriter
	request *dns.Msg
	zone    *names.Zone
	// name is the question's, in lower case.
	name   string
	view   *view.View
	result view.Result
}

// addRecords turns a look-up's result into the code and the records of the reply.
func (h *handler) addRecords(ctx context.Context, b *reply.Builder, q *query) {
	if q.result.CNAME != "" && !q.asksForApex() {
		h.followCNAME(ctx, b, q)
	}
	if q.result.Delegated {
		h.addDelegated(ctx, q)
	}
	switch {
	case q.asksForApex():
		h.addApex(b, q)
	case q.result.Presence == view.Unknown:
		b.Rcode, b.Authoritative, b.Answer = dns.RcodeServerFailure, false, nil
	case q.result.Presence == view.Absent:
		b.Rcode = dns.RcodeNameError
	case q.result.Set != nil:
		h.addInstances(b, q)
	default:
		h.addOtherAnswers(b, q)
	}
	// A short name lies outside the zone. With no SOA, no resolver keeps its "no" for other clients.
	if len(b.Answer) == 0 && !b.Truncated && b.Authoritative && q.zone.Contains(q.name) {
		b.Add(&b.Ns, reply.SOA(q.zone, h.Primary.RecentSerial(q.view), h.NegativeTTL, h.NegativeTTL))
	}
	b.AddExtendedError(q.result.Reason)
}

// wants reports whether records of a type belong in the reply. ANY gets the first set that the name has (RFC 8482).
func (q *query) wants(b *reply.Builder, rrtype uint16) bool {
	qtype := q.request.Question[0].Qtype
	return qtype == rrtype || qtype == dns.TypeANY && len(b.Answer) == 0
}

// asksForApex reports whether the zone's own records are wanted. A sub-zone's apex may also be a service's name.
func (q *query) asksForApex() bool {
	qtype := q.request.Question[0].Qtype
	return q.name == q.zone.Name && q.view.Home().Unusable == nil && (qtype == dns.TypeSOA || qtype == dns.TypeNS || qtype == dns.TypeANY)
}

func (h *handler) addApex(b *reply.Builder, q *query) {
	owner := q.request.Question[0].Name
	q.result.Reason = q.view.Home().Stale
	if q.wants(b, dns.TypeSOA) {
		b.Add(&b.Answer, reply.SOA(q.zone, h.Primary.Serial(q.view), h.TTL, h.NegativeTTL))
		b.Answer[0].Header().Name = owner
		return
	}
	b.Add(&b.Answer, reply.NS(owner, q.zone, h.TTL))
	b.Add(&b.Extra, reply.Address(q.zone.NameServer, reply.OwnAddress(q.w), h.TTL))
}

func (h *handler) addInstances(b *reply.Builder, q *query) {
	set, hasAddresses := q.result.Set, !q.result.Name.SRVOnly
	if hasAddresses && q.wants(b, dns.TypeA) {
		b.AddAddresses(set.V4(), set.AddressTTL(h.TTL), h.MaxAddresses)
	}
	if hasAddresses && q.wants(b, dns.TypeAAAA) {
		b.AddAddresses(set.V6(), set.AddressTTL(h.TTL), h.MaxAddresses)
	}
	if q.wants(b, dns.TypeSRV) {
		b.AddTargets(set, q.zone, set.TTL(h.TTL))
	}
}

func (h *handler) addOtherAnswers(b *reply.Builder, q *query) {
	owner := q.request.Question[0].Name
	addAddress := func(ip netip.Addr) {
		if record := reply.Address(owner, ip, h.TTL); q.wants(b, record.Header().Rrtype) {
			b.Add(&b.Answer, record)
		}
	}
	switch name := &q.result.Name; {
	case q.result.Address.IsValid():
		addAddress(q.result.Address)
	case name.Kind == names.NameServer:
		addAddress(reply.OwnAddress(q.w))
	case name.Kind == names.Pointer && q.wants(b, dns.TypePTR):
		b.AddPointers(q.result.Pointers, h.TTL)
	}
}

const whyPrefix = "_why."

// asksWhy reports whether a question is for the explanation of a name, which may be outside our zones.
func asksWhy(r *dns.Msg) bool {
	question := &r.Question[0]
	return question.Qtype == dns.TypeTXT && len(question.Name) > len(whyPrefix) && strings.EqualFold(question.Name[:len(whyPrefix)], whyPrefix) &&
		question.Qclass == dns.ClassINET && r.Opcode == dns.OpcodeQuery
}

// explainsOutside reports whether such a question is about a short name, a published one, or one in hosts.
func (h *handler) explainsOutside(r *dns.Msg) bool {
	return h.Explain && asksWhy(r) && h.Status.Explains(names.Subject(strings.ToLower(r.Question[0].Name)))
}

// explainOutside is not inlined, to keep its query out of the frame of ServeDNS.
//
//go:noinline
func (h *handler) explainOutside(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	return h.explain(ctx, &query{w: w, request: r, name: strings.ToLower(r.Question[0].Name)})
}

var errMayNotAsk = errors.New("the client is outside the networks of explain")

// explain answers _status and _why. A refusal is never NXDOMAIN, which would read as "no such service".
func (h *handler) explain(ctx context.Context, q *query) (int, error) {
	lines, err := h.explanation(ctx, q)
	if err != nil {
		return h.refuse(ctx, q.w, q.request, &view.Reason{Cause: view.Refused, Text: err.Error()})
	}
	b := reply.To(q.w, q.request)
	if !q.wants(&b, dns.TypeTXT) {
		return h.answer(ctx, q)
	}
	b.RecursionAvailable = h.recursive
	b.AddText(lines)
	h.queries.Count(ctx, "", b.Msg)
	return dns.RcodeSuccess, q.w.WriteMsg(b.Msg)
}

func (h *handler) explanation(ctx context.Context, q *query) ([]string, error) {
	asker := status.Asker{Confined: !comesFrom(q.w, h.ExplainTo)}
	if q.result.Name.Kind == names.Status {
		if asker.Confined {
			return nil, errMayNotAsk
		}
		return status.Brief(&h.Status).Lines(), nil
	}
	subject := names.Subject(q.name)
	if h.Clients != nil && (asker.Confined || status.IsShort(subject)) {
		asker.Namespace, _ = h.namespaceOf(ctx, reply.Client(q.w))
	}
	if asker.Confined && asker.Namespace == "" {
		return nil, errMayNotAsk
	}
	explanation, err := h.Status.Why(subject, asker)
	if err != nil {
		return nil, err
	}
	return explanation.Lines(), nil
}
