package catalog

import (
	"cmp"
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
)

// Set is the instances of one name, ready to be turned into records. Its members never change.
type Set struct {
	// Members has one entry for each address and port. Those with a port come first,
	// lowest priority first, in an order that is the same on every server.
	Members []Member
	// V4 and V6 are the distinct addresses, those of resolved hostnames included.
	V4, V6 []Address
	// Targets is the number of Members that have a port.
	Targets int
	traits
	lineage
	// hosts is nil unless some address is a name.
	hosts *hostMembers
}

// traits are what a set's instances add up to, duplicates included.
type traits struct {
	// taggedTTL is the lowest that a tag sets, and untagged says that some instance sets none.
	taggedTTL int16
	untagged  bool
	Weighted  bool
	// Unresolved is set if some hostname has not been resolved yet, Aliased if some is Internal.
	Unresolved, Aliased bool
}

// Member is an instance with its priority and weight in a Set.
type Member struct {
	*Instance
	Priority uint16
	// Weight is at least 1.
	Weight uint8
}

// Address is an address of a Set.
type Address struct {
	IP netip.Addr
	// UpTo is the sum of the weights up to and including this address.
	UpTo int
}

func (a Address) sortKey() uint32 {
	if a.IP.Is6() {
		return math.MaxUint32
	}
	octets := a.IP.As4()
	return binary.BigEndian.Uint32(octets[:])
}

// Addressless reports whether the set holds only hostnames for which we have no address.
func (s *Set) Addressless() bool { return len(s.V4)+len(s.V6) == 0 && !s.Aliased }

// TTL returns the TTL of the SRV records, given that of instances without a tag.
func (s *Set) TTL(standard uint32) uint32 {
	switch {
	case s.taggedTTL < 0:
		return standard
	case s.untagged:
		return min(standard, uint32(s.taggedTTL))
	}
	return uint32(s.taggedTTL)
}

// AddressTTL is TTL for A and AAAA records, which do not outlive a resolved hostname.
func (s *Set) AddressTTL(standard uint32) uint32 {
	ttl := s.TTL(standard)
	if s.hosts != nil && len(s.hosts.expiries) > 0 {
		remaining := s.hosts.untilFirstExpiry() / time.Second
		ttl = min(ttl, uint32(min(max(remaining, 1), MaxTTL)))
	}
	return ttl
}

func memberOf(instance *Instance) Member {
	return Member{Instance: instance, Priority: instance.priority, Weight: max(instance.weight, 1)}
}

// orNil returns nil for a set without members, which no caller outside the package gets.
func (s *Set) orNil() *Set {
	if len(s.Members) == 0 {
		return nil
	}
	return s
}

// newSet takes over members. With shared, their weights count even if no tag has set one.
func newSet(members []Member, shared bool, from lineage) *Set {
	set := &Set{traits: traits{taggedTTL: -1, Weighted: shared}, lineage: from}
	if len(members) == 0 {
		return set
	}
	for _, member := range members {
		set.note(member.Instance)
	}
	set.Members = distinct(members)
	for _, member := range set.Members {
		if member.Port != 0 {
			set.Targets++
		}
	}
	var resolved []Address
	set.hosts, resolved = readHosts(set.Members)
	set.V4, set.V6 = addressesOf(set.Members, resolved, set.Weighted)
	return set
}

func (s *Set) note(instance *Instance) {
	s.Weighted = s.Weighted || instance.weight != 0
	if instance.ttl < 0 {
		s.untagged = true
	} else if s.taggedTTL < 0 || instance.ttl < s.taggedTTL {
		s.taggedTTL = instance.ttl
	}
	switch host := instance.Host; {
	case host == nil:
	case host.Internal:
		s.Aliased = true
	case host.State != hostnames.Resolved:
		s.Unresolved = true
	}
}

// distinct merges the members that share an address and port, and orders the rest.
func distinct(members []Member) []Member {
	sortByKey(members, func(member Member) uint32 { return member.rank }, func(a, b Member) int {
		if a.rank != b.rank {
			return cmp.Compare(a.rank, b.rank)
		}
		return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.Port, b.Port))
	})
	kept := members[:1]
	for _, member := range members[1:] {
		if last := &kept[len(kept)-1]; last.Target == member.Target && last.Port == member.Port {
			last.Priority, last.Weight = min(last.Priority, member.Priority), max(last.Weight, member.Weight)
		} else {
			kept = append(kept, member)
		}
	}
	place := func(member Member) int {
		if member.Port == 0 {
			return math.MaxInt
		}
		return int(member.Priority)
	}
	if byPlace := func(a, b Member) int { return cmp.Compare(place(a), place(b)) }; !slices.IsSortedFunc(kept, byPlace) {
		slices.SortStableFunc(kept, byPlace)
	}
	return kept
}

func addressesOf(members []Member, resolved []Address, weighted bool) (v4, v6 []Address) {
	all := append(make([]Address, 0, len(members)+len(resolved)), resolved...)
	for _, member := range members {
		if member.Host == nil {
			all = append(all, Address{member.IP, int(member.Weight)})
		}
	}
	sortByKey(all, Address.sortKey, func(a, b Address) int { return a.IP.Compare(b.IP) })
	firstV6 := slices.IndexFunc(all, func(a Address) bool { return a.IP.Is6() })
	if firstV6 < 0 {
		firstV6 = len(all)
	}
	return accumulate(all[:firstV6], weighted), accumulate(all[firstV6:], weighted)
}

// accumulate merges equal addresses, and turns their weights into running sums.
func accumulate(sorted []Address, weighted bool) []Address {
	kept, sum := sorted[:0], 0
	for _, address := range sorted {
		repeated := len(kept) > 0 && kept[len(kept)-1].IP == address.IP
		if !repeated {
			kept = append(kept, address)
		}
		if weighted {
			sum += address.UpTo
		} else if !repeated {
			sum++
		}
		kept[len(kept)-1].UpTo = sum
	}
	return kept
}
