package catalog

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"net/netip"

	"github.com/corednsnomad/coredns-nomad/internal/chunked"
)

// Addresses are the distinct addresses of one family in a Set, in order, those of resolved hostnames included.
type Addresses struct {
	set      *Set
	from, to int
}

// V4 returns the set's IPv4 addresses.
func (s *Set) V4() Addresses { return Addresses{s, 0, s.firstV6} }

// V6 returns the set's IPv6 addresses.
func (s *Set) V6() Addresses { return Addresses{s, s.firstV6, s.addresses.Len()} }

// HasAddress reports whether the set has one of either family.
func (s *Set) HasAddress() bool { return s.addresses.Len() > 0 }

// Len returns their number.
func (a Addresses) Len() int { return a.to - a.from }

// At returns the one at an index.
func (a Addresses) At(i int) netip.Addr { return a.set.addresses.At(a.from + i).ip }

// Draw returns a random index, by weight. There must be one.
func (a Addresses) Draw() int {
	if !a.set.Weighted {
		return rand.IntN(a.Len())
	}
	list := a.set.addresses
	before := chunked.WeightBefore(list, a.from)
	return chunked.IndexOfWeight(list, before+rand.IntN(chunked.WeightBefore(list, a.to)-before)) - a.from
}

type address struct {
	ip netip.Addr
	// weight is the sum for the members that have it.
	weight int
}

func (a address) Weight() int { return a.weight }

func compareAddresses(a, b address) int { return a.ip.Compare(b.ip) }

func (a address) sortKey() uint32 {
	if a.ip.Is6() {
		return math.MaxUint32
	}
	octets := a.ip.As4()
	return binary.BigEndian.Uint32(octets[:])
}

func addressesOf(members []Member, resolved []address) []address {
	all := append(make([]address, 0, len(members)+len(resolved)), resolved...)
	for _, member := range members {
		if member.Host == nil {
			all = append(all, address{member.IP, int(member.Weight)})
		}
	}
	sortByKey(all, address.sortKey, compareAddresses)
	return sumWeights(all)
}

// sumWeights merges equal addresses, in place.
func sumWeights(sorted []address) []address {
	kept := sorted[:0]
	for _, next := range sorted {
		if last := len(kept) - 1; last >= 0 && kept[last].ip == next.ip {
			kept[last].weight += next.weight
		} else {
			kept = append(kept, next)
		}
	}
	return kept
}
