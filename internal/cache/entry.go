package cache

import (
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"weak"

	"github.com/miekg/dns"
)

const (
	// maxFresh is the longest that a reply is served without asking again, whatever its TTL.
	maxFresh = 30 * time.Second
	// maxDenied is the same for NXDOMAIN, which may be from a later resolver that stood in for the first.
	maxDenied = 5 * time.Second
	maxStale  = time.Hour
	// staleTTL brings clients back soon after the upstream.
	staleTTL = 5
)

// key is all of a query that its reply depends on.
type key struct {
	block          uint32
	name           string
	qtype, qclass  uint16
	rd, ad, cd, do bool
}

// keyOf reports false for a query whose reply may be meant for this client alone.
func keyOf(block uint32, r *dns.Msg) (k key, shared bool) {
	question, opt := &r.Question[0], r.IsEdns0()
	k = key{block, strings.ToLower(question.Name), question.Qtype, question.Qclass, r.RecursionDesired, r.AuthenticatedData, r.CheckingDisabled, opt != nil && opt.Do()}
	hasSubnet := opt != nil && slices.ContainsFunc(opt.Option, func(o dns.EDNS0) bool { return o.Option() == dns.EDNS0SUBNET })
	return k, r.Opcode == dns.OpcodeQuery && k.qtype != dns.TypeAXFR && k.qtype != dns.TypeIXFR && r.IsTsig() == nil && !hasSubnet
}

// entry is a reply in wire form, whose size is known exactly.
type entry struct {
	wire     []byte
	received time.Time
	fresh    time.Duration
	exists   bool
	failed   atomic.Pointer[time.Time]
	// unpacked spares a busy name the unpacking. It lasts until the next collection, and so is in no share.
	unpacked atomic.Pointer[weak.Pointer[agedReply]]
}

// agedReply has the TTLs that remain after so many seconds. Its records are shared, and never modified.
type agedReply struct {
	dns.Msg
	age uint32
}

// newEntry returns nil for a reply that must not be kept.
func newEntry(reply *dns.Msg) *entry {
	kept := *reply
	kept.Compress = true
	kept.Extra = slices.DeleteFunc(slices.Clone(reply.Extra), func(r dns.RR) bool { return r.Header().Rrtype == dns.TypeOPT })
	ttl, hasSOA := uint32(math.MaxUint32), false
	for _, record := range slices.Concat(kept.Answer, kept.Ns, kept.Extra) {
		ttl = min(ttl, record.Header().Ttl)
	}
	for _, record := range kept.Ns {
		if soa, ok := record.(*dns.SOA); ok {
			ttl, hasSOA = min(ttl, soa.Minttl), true
		}
	}
	wire, err := kept.Pack()
	if err != nil || ttl == 0 {
		return nil
	}
	// Pack allocates for the uncompressed size.
	e := &entry{wire: slices.Clone(wire), received: time.Now(), exists: kept.Rcode == dns.RcodeSuccess}
	// A denial without an SOA has no TTL (RFC 2308 section 5), so it serves only in an outage.
	if hasSOA || kept.Rcode == dns.RcodeSuccess && len(kept.Answer) > 0 {
		e.fresh = min(time.Duration(ttl)*time.Second, maxFresh)
	}
	if kept.Rcode == dns.RcodeNameError {
		e.fresh = min(e.fresh, maxDenied)
	}
	return e
}

func (e *entry) noteFailure() { e.failed.Store(new(time.Now())) }

func (e *entry) failedWithin(span time.Duration) bool {
	failed := e.failed.Load()
	return failed != nil && time.Since(*failed) < span
}

// current is the reply to r, with the TTLs that remain after so long.
func (e *entry) current(r *dns.Msg, elapsed time.Duration) *dns.Msg {
	age := uint32(elapsed / time.Second)
	var aged *agedReply
	if last := e.unpacked.Load(); last != nil {
		aged = last.Value()
	}
	if aged == nil || aged.age != age {
		aged = &agedReply{e.unpack(func(ttl uint32) uint32 { return ttl - min(ttl, age) }), age}
		e.unpacked.Store(new(weak.Make(aged)))
	}
	return replyTo(r, aged.Msg)
}

// stale is the reply to r, marked as old.
func (e *entry) stale(r *dns.Msg) *dns.Msg {
	reply := replyTo(r, e.unpack(func(ttl uint32) uint32 { return min(ttl, staleTTL) }))
	if asked := r.IsEdns0(); asked != nil {
		remark := &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeStaleAnswer}
		if reply.Rcode == dns.RcodeNameError {
			remark.InfoCode = dns.ExtendedErrorCodeStaleNXDOMAINAnswer
		}
		reply.SetEdns0(asked.UDPSize(), asked.Do()).IsEdns0().Option = []dns.EDNS0{remark}
	}
	return reply
}

func (e *entry) unpack(adjust func(ttl uint32) uint32) (reply dns.Msg) {
	if err := reply.Unpack(e.wire); err != nil {
		return dns.Msg{MsgHdr: dns.MsgHdr{Response: true, Rcode: dns.RcodeServerFailure}}
	}
	for _, record := range slices.Concat(reply.Answer, reply.Ns, reply.Extra) {
		record.Header().Ttl = adjust(record.Header().Ttl)
	}
	return reply
}

// replyTo leaves the server free to truncate the reply, and to add EDNS.
func replyTo(r *dns.Msg, reply dns.Msg) *dns.Msg {
	reply.Id, reply.Question = r.Id, r.Question
	reply.Answer, reply.Ns, reply.Extra = slices.Clip(reply.Answer), slices.Clip(reply.Ns), slices.Clone(reply.Extra)
	return &reply
}
