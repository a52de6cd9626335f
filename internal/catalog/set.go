package catalog

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/chunked"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
)

// Set is the instances of one name, ready to be turned into records. Its members never change.
type Set struct {
	// Members has one entry for each address and port. Those with a port come first,
	// lowest priority first, in an order that is the same on every server.
	Members chunked.List[Member]
	// Targets is the number of Members that have a port.
	Targets int
	// addresses has those of IPv4 first.
	addresses chunked.List[address]
	firstV6   int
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
	// Sound is set if some instance is not in doubt.
	Sound bool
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

// ChangesSince yields, in order, where the Members of an earlier set differ.
func (s *Set) ChangesSince(earlier chunked.List[Member]) iter.Seq[chunked.Difference[Member]] {
	return chunked.Diff(earlier, s.Members, compareMembers)
}

// Addressless reports whether the set holds only hostnames for which we have no address.
func (s *Set) Addressless() bool { return !s.HasAddress() && !s.Aliased }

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
	if s.Members.Len() == 0 {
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
		set.addTraits(member.traits())
	}
	members = distinct(members)
	var resolved []address
	set.hosts, resolved = readHosts(members)
	set.Members, set.addresses = chunked.Of(members), chunked.Of(addressesOf(members, resolved))
	set.findBounds()
	return set
}

// findBounds searches only if it must, since a small service's filtered set is made for each query.
func (s *Set) findBounds() {
	s.Targets, s.firstV6 = s.Members.Len(), s.addresses.Len()
	if s.Targets > 0 && s.Members.At(s.Targets-1).Port == 0 {
		s.Targets = s.Members.Search(func(member Member) bool { return member.Port == 0 })
	}
	if s.firstV6 > 0 && s.addresses.At(s.firstV6-1).ip.Is6() {
		s.firstV6 = s.addresses.Search(func(a address) bool { return a.ip.Is6() })
	}
}

func (i *Instance) traits() traits {
	own := traits{taggedTTL: i.ttl, untagged: i.ttl < 0, Weighted: i.weight != 0, Sound: !i.Doubted && !i.LastResort}
	if host := i.Host; host != nil {
		own.Aliased, own.Unresolved = host.Internal, !host.Internal && host.State != hostnames.Resolved
	}
	return own
}

func (t *traits) addTraits(other traits) {
	if other.taggedTTL >= 0 && (t.taggedTTL < 0 || other.taggedTTL < t.taggedTTL) {
		t.taggedTTL = other.taggedTTL
	}
	t.untagged, t.Weighted, t.Sound = t.untagged || other.untagged, t.Weighted || other.Weighted, t.Sound || other.Sound
	t.Unresolved, t.Aliased = t.Unresolved || other.Unresolved, t.Aliased || other.Aliased
}

// distinct merges the members that share an address and port into the first of them, and orders the rest.
func distinct(members []Member) []Member {
	sortByKey(members, func(member Member) uint32 { return member.rank }, compareEndpoints)
	kept := members[:1]
	for _, member := range members[1:] {
		if last := &kept[len(kept)-1]; last.Target == member.Target && last.Port == member.Port {
			last.absorb(member)
		} else {
			kept = append(kept, member)
		}
	}
	if !slices.IsSortedFunc(kept, comparePlaces) {
		slices.SortStableFunc(kept, comparePlaces)
	}
	return kept
}

func (m *Member) absorb(duplicate Member) {
	m.Priority, m.Weight = min(m.Priority, duplicate.Priority), max(m.Weight, duplicate.Weight)
}

// compareMembers gives the order of a set.
func compareMembers(a, b Member) int { return cmp.Or(comparePlaces(a, b), compareEndpoints(a, b)) }

func comparePlaces(a, b Member) int { return cmp.Compare(a.place(), b.place()) }

func (m Member) place() int {
	if m.Port == 0 {
		return math.MaxInt
	}
	return int(m.Priority)
}

func compareEndpoints(a, b Member) int {
	if a.rank != b.rank {
		return cmp.Compare(a.rank, b.rank)
	}
	return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.Port, b.Port))
}
