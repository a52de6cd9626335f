package virtual

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// name is "namespace/service" or "namespace/service/tag".
type name string

// maxName is the length of three labels and their separators.
const maxName = 3*63 + 2

func nameOf(parts view.VirtualName) name { return name(appendName(make([]byte, 0, maxName), parts)) }

func appendName(text []byte, parts view.VirtualName) []byte {
	text = append(append(append(text, parts.Namespace...), '/'), parts.Service...)
	if parts.Tag != "" {
		text = append(append(text, '/'), parts.Tag...)
	}
	return text
}

func (n name) parts() view.VirtualName {
	namespace, rest, _ := strings.Cut(string(n), "/")
	service, tag, _ := strings.Cut(rest, "/")
	return view.VirtualName{Key: registry.Key{Namespace: namespace, Service: service}, Tag: tag}
}

// valid is for a name that was read back.
func (n name) valid() bool {
	parts := n.parts()
	return n == nobody || names.IsLabel(parts.Namespace) && names.IsLabel(parts.Service) && (parts.Tag == "" || names.IsLabel(parts.Tag)) && n == nameOf(parts)
}

func (n name) namespace() string { return n.parts().Namespace }

func (n name) isTag() bool { return n.parts().Tag != "" }

// address is an IPv4 address, in a sixth of the memory of a netip.Addr.
type address uint32

func addressOf(ip netip.Addr) address {
	octets := ip.As4()
	return address(binary.BigEndian.Uint32(octets[:]))
}

func (a address) ip() netip.Addr {
	return netip.AddrFrom4([4]byte{byte(a >> 24), byte(a >> 16), byte(a >> 8), byte(a)})
}

func (a address) String() string { return a.ip().String() }

// candidates returns the two addresses that a name may have. Nodes of different
// releases must agree on them, so the hash can never change.
func candidates(prefix netip.Prefix, text []byte) [2]address {
	sum := sha256.Sum256(text)
	size := uint64(1) << (32 - prefix.Bits())
	first := binary.BigEndian.Uint64(sum[0:]) % size
	second := (first + 1 + binary.BigEndian.Uint64(sum[8:])%(size-1)) % size
	start := addressOf(prefix.Addr())
	return [2]address{start + address(first), start + address(second)}
}

func (n name) candidates(prefix netip.Prefix) [2]address { return candidates(prefix, []byte(n)) }
