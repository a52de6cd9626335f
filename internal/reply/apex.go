package reply

import (
	"net"
	"net/netip"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// The SOA's timers, in seconds, for secondaries that miss a NOTIFY.
const (
	soaRefresh = 30
	soaRetry   = 5
	// soaExpire is long, since old data beats none.
	soaExpire = 7 * 24 * 3600
)

// SOA returns the zone's SOA record.
func SOA(zone *names.Zone, serial, ttl, negativeTTL uint32) dns.RR {
	return &dns.SOA{
		Hdr:     dns.RR_Header{Name: zone.Name, Rrtype: dns.TypeSOA, Class: dns.ClassINET, Ttl: ttl},
		Ns:      zone.NameServer,
		Mbox:    zone.Mailbox,
		Serial:  serial,
		Refresh: soaRefresh,
		Retry:   soaRetry,
		Expire:  soaExpire,
		Minttl:  negativeTTL,
	}
}

// NS returns the zone's NS record, under a name that is its apex in any letter case.
func NS(owner string, zone *names.Zone, ttl uint32) dns.RR {
	return &dns.NS{Hdr: dns.RR_Header{Name: owner, Rrtype: dns.TypeNS, Class: dns.ClassINET, Ttl: ttl}, Ns: zone.NameServer}
}

// OwnAddress returns an address at which the client reaches this server.
func OwnAddress(w dns.ResponseWriter) netip.Addr {
	if ip := ipOf(w.LocalAddr()); ip.IsValid() && !ip.IsUnspecified() {
		return ip
	}
	// A UDP socket on every interface does not tell where a query arrived. Connecting
	// another asks the kernel for the route back, and sends nothing.
	if client := Client(w); client.IsValid() {
		if probe, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(client, 53))); err == nil {
			defer func() { _ = probe.Close() }()
			return ipOf(probe.LocalAddr())
		}
	}
	return loopback
}

// Client returns the address that a query came from.
func Client(w dns.ResponseWriter) netip.Addr { return ipOf(w.RemoteAddr()) }

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func ipOf(address net.Addr) netip.Addr {
	if endpoint, ok := address.(interface{ AddrPort() netip.AddrPort }); ok {
		return endpoint.AddrPort().Addr().Unmap().WithZone("")
	}
	return netip.Addr{}
}

// ListenAddresses stands in for OwnAddress where there is no client, as in a transfer:
// the addresses that the block binds, else the first that the host has.
func ListenAddresses(hosts []string) (addresses []netip.Addr) {
	for _, host := range hosts {
		if ip, err := netip.ParseAddr(host); err == nil && !ip.IsUnspecified() {
			addresses = append(addresses, ip.Unmap().WithZone(""))
		}
	}
	if len(addresses) > 0 {
		return addresses
	}
	networks, _ := net.InterfaceAddrs()
	for _, network := range networks {
		if prefix, err := netip.ParsePrefix(network.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			return []netip.Addr{prefix.Addr()}
		}
	}
	return []netip.Addr{loopback}
}
