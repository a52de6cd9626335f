// Package reply builds DNS messages that fit the client.
package reply

import (
	"slices"

	"github.com/coredns/coredns/plugin/pkg/edns"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// Sizes in a message, in bytes.
const (
	headerSize = 12
	// questionTail is the type and class after the name.
	questionTail = 4
	// recordHead is an owner name compressed to a pointer, type, class, TTL and length.
	recordHead = 12
	optSize    = 11
	// extendedErrorHead is an extended error without its text.
	extendedErrorHead = 6
	// maxDatagram is the most that UDP carries over IPv4. The kernel refuses to send more.
	maxDatagram = 65507
	// maxTextString is the most that one string of a TXT record holds.
	maxTextString = 255
)

// Builder is a reply while it is filled. It does its own fitting, because CoreDNS
// would set TC for dropped glue, and keep a different part of a shuffled set each time.
type Builder struct {
	*dns.Msg
	// owner is the question's name, in the client's letter case.
	owner string
	// size is the most that the client takes, and remaining what is left of that.
	size, remaining int
	edns, noGlue    bool
}

func newBuilder(m *dns.Msg, owner string, size int) Builder {
	// A name takes one byte more than its text, or fewer if it has escapes.
	return Builder{Msg: m, owner: owner, size: size, remaining: size - headerSize - (len(owner) + 1) - questionTail}
}

// To starts the reply to a query. CoreDNS later takes the reply's size and options from
// the query, so what cannot be sent is taken out of that.
func To(w dns.ResponseWriter, r *dns.Msg) Builder {
	opt := r.IsEdns0()
	if opt != nil && opt.UDPSize() > maxDatagram {
		opt.SetUDPSize(maxDatagram)
	}
	b := newBuilder(new(dns.Msg).SetReply(r), r.Question[0].Name, (&request.Request{W: w, Req: r}).Size())
	b.Authoritative, b.Compress = true, true
	if opt != nil {
		b.edns = true
		b.remaining -= optSize + keepEchoes(opt, b.size/maxEchoShare)
	}
	if signature := r.IsTsig(); signature != nil {
		b.remaining -= dns.Len(signature)
	}
	return b
}

// maxEchoShare keeps a query's options, such as its padding, from crowding out the records.
const maxEchoShare = 4

// keepEchoes drops the options that CoreDNS would echo beyond a limit, and returns the size of the rest.
func keepEchoes(opt *dns.OPT, limit int) (size int) {
	opt.Option = slices.DeleteFunc(opt.Option, func(option dns.EDNS0) bool {
		if !edns.SupportedOption(option.Option()) {
			return false
		}
		length := dns.Len(&dns.OPT{Hdr: dns.RR_Header{Name: "."}, Option: []dns.EDNS0{option}}) - optSize
		if size+length > limit {
			return true
		}
		size += length
		return false
	})
	return size
}

// ForTransfer starts a reply of the largest size that any client takes, with no glue.
// It empties the message, which a transfer uses again for each of its sets.
func ForTransfer(m *dns.Msg, owner string) Builder {
	*m = dns.Msg{}
	b := newBuilder(m, owner, dns.MaxMsgSize-optSize)
	b.noGlue = true
	return b
}

func (b *Builder) header(rrtype uint16, ttl uint32) dns.RR_Header {
	return dns.RR_Header{Name: b.owner, Rrtype: rrtype, Class: dns.ClassINET, Ttl: ttl}
}

// Add appends to a section of the message. CoreDNS cuts off what does not fit.
func (b *Builder) Add(section *[]dns.RR, records ...dns.RR) {
	*section = append(*section, records...)
	for _, record := range records {
		b.remaining -= dns.Len(record)
	}
}

// AddCNAME adds a CNAME record.
func (b *Builder) AddCNAME(target string, ttl uint32) {
	b.Add(&b.Answer, &dns.CNAME{Hdr: b.header(dns.TypeCNAME, ttl), Target: target})
}

// AddFollowed adds the answers for a CNAME's target, the SOA of a denial, and its glue if all of that fits.
func (b *Builder) AddFollowed(target *dns.Msg) {
	b.Rcode, b.Truncated = target.Rcode, target.Truncated
	b.Add(&b.Answer, target.Answer...)
	b.Add(&b.Ns, ofTypes(target.Ns, dns.TypeSOA)...)
	b.Add(&b.Extra, ofTypes(target.Extra, dns.TypeA, dns.TypeAAAA)...)
	if b.Len()+optSize > b.size {
		b.Extra = nil
	}
}

func ofTypes(section []dns.RR, types ...uint16) []dns.RR {
	return slices.DeleteFunc(slices.Clone(section), func(rr dns.RR) bool { return !slices.Contains(types, rr.Header().Rrtype) })
}

// AddPointers adds PTR records.
func (b *Builder) AddPointers(targets []string, ttl uint32) {
	for _, target := range targets {
		b.Add(&b.Answer, &dns.PTR{Hdr: b.header(dns.TypePTR, ttl), Ptr: target})
	}
}

// AddText adds one TXT record for each line, with TTL 0 since each describes this moment.
func (b *Builder) AddText(lines []string) {
	for _, line := range lines {
		record := &dns.TXT{Hdr: b.header(dns.TypeTXT, 0)}
		for part := range slices.Chunk([]byte(line), maxTextString) {
			record.Txt = append(record.Txt, string(part))
		}
		b.Add(&b.Answer, record)
	}
}

var extendedErrorCodes = [...]uint16{
	view.Other:    dns.ExtendedErrorCodeOther,
	view.Stale:    dns.ExtendedErrorCodeStaleAnswer,
	view.NotReady: dns.ExtendedErrorCodeNotReady,
	view.Expired:  dns.ExtendedErrorCodeNoReachableAuthority,
	view.Denied:   dns.ExtendedErrorCodeOther,
	view.Refused:  dns.ExtendedErrorCodeProhibited,
}

// AddExtendedError adds the reason, if there is one (RFC 8914), or as much of it as costs no record its place.
func (b *Builder) AddExtendedError(reason *view.Reason) {
	if reason == nil || !b.edns || b.remaining < extendedErrorHead {
		return
	}
	extended := &dns.EDNS0_EDE{InfoCode: extendedErrorCodes[reason.Cause]}
	if reason.Cause == view.Stale && b.Rcode == dns.RcodeNameError {
		extended.InfoCode = dns.ExtendedErrorCodeStaleNXDOMAINAnswer
	}
	if b.remaining >= extendedErrorHead+len(reason.Text) {
		extended.ExtraText = reason.Text
	}
	b.Extra = append(b.Extra, &dns.OPT{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeOPT}, Option: []dns.EDNS0{extended}})
}
