package names

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"
)

const (
	reverse4 = ".in-addr.arpa."
	reverse6 = ".ip6.arpa."
)

// EndpointLabel returns the first label of an addr name: 10-0-5-82-31477, or eight
// groups and the port for IPv6.
func EndpointLabel(endpoint netip.AddrPort) string {
	label := make([]byte, 0, 48)
	if ip := endpoint.Addr(); ip.Is4() {
		for _, octet := range ip.As4() {
			label = append(strconv.AppendUint(label, uint64(octet), 10), '-')
		}
	} else {
		octets := ip.As16()
		for pair := range slices.Chunk(octets[:], 2) {
			label = append(strconv.AppendUint(label, uint64(pair[0])<<8|uint64(pair[1]), 16), '-')
		}
	}
	return string(strconv.AppendUint(label, uint64(endpoint.Port()), 10))
}

// NameOf returns the addr name of an endpoint, or "" if it has no port. In a reverse
// zone it returns the reverse name of the address, which may lie outside the zone.
func (z *Zone) NameOf(endpoint netip.AddrPort) string {
	switch {
	case z.Style == Reverse:
		name, _ := dns.ReverseAddr(endpoint.Addr().String())
		return name
	case endpoint.Port() == 0:
		return ""
	}
	return EndpointLabel(endpoint) + z.AddrSuffix
}

func parseEndpoint(label string) (netip.AddrPort, bool) {
	dash := strings.LastIndexByte(label, '-')
	if dash < 0 || !isWord(label) || strings.Contains(label, "--") {
		return netip.AddrPort{}, false
	}
	address, digits := label[:dash], label[dash+1:]
	separator := ":"
	if strings.Count(address, "-") == 3 {
		separator = "."
	}
	ip, ipErr := netip.ParseAddr(strings.ReplaceAll(address, "-", separator))
	port, portErr := strconv.ParseUint(digits, 10, 16)
	return netip.AddrPortFrom(ip, uint16(port)), ipErr == nil && portErr == nil && digits[0] != '0'
}

// readPointer reads a whole or partial address in a reverse zone.
func (n *Name) readPointer(name string) {
	labels, is4 := strings.CutSuffix(name, reverse4)
	octets, base, width := make([]byte, 4), 10, 8
	if !is4 {
		labels, octets, base, width = strings.TrimSuffix(name, reverse6), make([]byte, 16), 16, 4
	}
	bits := 0
	for ; labels != ""; bits += width {
		var label string
		labels, label = cutLast(labels)
		value, err := strconv.ParseUint(label, base, width)
		if err != nil || bits == 8*len(octets) || len(label) > 1 && label[0] == '0' {
			return
		}
		octets[bits/8] |= byte(value << (8 - width - bits%8))
	}
	ip, _ := netip.AddrFromSlice(octets)
	n.Kind, n.Endpoint, n.Bits = Pointer, netip.AddrPortFrom(ip, 0), uint8(bits)
}
