package reply

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

const (
	// srvHead is the priority, weight and port before the target.
	srvHead = 6
	// maxPointer is the last offset that a compressed name can point at.
	maxPointer = 1<<14 - 1
	// A reply with less than tightSpace to spare may lose up to tightRecords.
	tightSpace   = 128
	tightRecords = 4
	// haproxyWeightUnit is what HAProxy divides SRV weights by.
	haproxyWeightUnit = 256
)

// addressSlot is an address record with room for its address, so that many take one allocation.
type addressSlot struct {
	a      dns.A
	octets [net.IPv6len]byte
}

func (s *addressSlot) fill(owner string, ip netip.Addr, ttl uint32) dns.RR {
	header := dns.RR_Header{Name: owner, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}
	if s.octets = ip.As16(); ip.Is4() {
		s.a = dns.A{Hdr: header, A: s.octets[net.IPv6len-net.IPv4len:]}
		return &s.a
	}
	header.Rrtype = dns.TypeAAAA
	return &dns.AAAA{Hdr: header, AAAA: s.octets[:]}
}

// Address returns an A or AAAA record.
func Address(owner string, ip netip.Addr, ttl uint32) dns.RR {
	return new(addressSlot).fill(owner, ip, ttl)
}

func addressSize(ip netip.Addr) int { return recordHead + ip.BitLen()/8 }

// AddAddresses adds as many addresses of one family as fit, starting from one drawn by
// weight. Rotating costs nothing however large the set, and unlike shuffling it gives
// a signer few orders to sign.
func (b *Builder) AddAddresses(addresses catalog.Addresses, ttl uint32, limit int) {
	if addresses.Len() == 0 {
		return
	}
	count, size := addresses.Len(), addressSize(addresses.At(0))
	if limit > 0 {
		count = min(count, limit)
	}
	if count*size > b.remaining {
		count, b.Truncated = max(b.remaining, 0)/size, true
	}
	b.remaining -= count * size

	slots, first := make([]addressSlot, count), addresses.Draw()
	b.Answer = make([]dns.RR, count)
	for i := range slots {
		b.Answer[i] = slots[i].fill(b.owner, addresses.At((first+i)%addresses.Len()), ttl)
	}
}

// AddTargets adds the set's first SRV records that fit, so that a client which never
// retries over TCP sees a steady subset, and their glue if all of it fits too.
func (b *Builder) AddTargets(set *catalog.Set, zone *names.Zone, ttl uint32) {
	count, textSize, glueSize := set.Targets, 0, 0
	parent := zone.TargetParent(strings.ToLower(b.owner))
	for i, member := range set.Members.Range(0, count) {
		length := len(member.Target)
		if member.Host == nil {
			length += len(names.AddrInfix) + len(parent)
		}
		size := recordHead + srvHead + length + 1
		if size > b.remaining {
			count, b.Truncated = i, true
			break
		}
		b.remaining, textSize = b.remaining-size, textSize+length
		if member.Host == nil {
			glueSize += addressSize(member.IP)
		}
	}
	if count == 0 {
		return
	}
	// A plugin such as nsid adds to the reply after us, and CoreDNS then cuts its end.
	// Records that stay at the end keep that cut the same.
	rotating := count
	if b.remaining < tightSpace {
		rotating = max(rotating-tightRecords, 1)
	}
	if b.size-b.remaining > maxPointer {
		glueSize += textSize // The later targets are too far in for their glue to point at.
	}
	var glue []addressSlot
	if !b.noGlue && !b.Truncated && glueSize <= b.remaining {
		b.remaining -= glueSize
		// One more for the OPT record that CoreDNS appends.
		glue, b.Extra = make([]addressSlot, count), make([]dns.RR, 0, count+1)
	}

	var text strings.Builder
	text.Grow(textSize)
	slots, first := make([]dns.SRV, count), rand.IntN(rotating)
	b.Answer = make([]dns.RR, count)
	for i := range slots {
		at := i
		if i < rotating {
			at = (first + i) % rotating
		}
		member := set.Members.At(at)
		slots[i] = dns.SRV{Hdr: b.header(dns.TypeSRV, ttl), Priority: member.Priority, Weight: 1, Port: member.Port, Target: member.Target}
		if set.Weighted {
			slots[i].Weight = uint16(member.Weight) * haproxyWeightUnit
		}
		b.Answer[i] = &slots[i]
		if member.Host != nil {
			continue
		}
		start := text.Len()
		text.WriteString(member.Target)
		text.WriteString(names.AddrInfix)
		text.WriteString(parent)
		slots[i].Target = text.String()[start:]
		if glue != nil {
			b.Extra = append(b.Extra, glue[i].fill(slots[i].Target, member.IP, ttl))
		}
	}
}
