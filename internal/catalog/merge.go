package catalog

import (
	"hash/maphash"
	"math"
	"net/netip"
	"slices"
)

// Part is a set and its share of a merged one. A Share of 0 means that none was given.
type Part struct {
	Set   *Set
	Share int
}

// Merge returns the union of at least one set. If shares are given, each part's
// weights add up to its share, however many instances it has.
func Merge(parts []Part) *Set {
	if len(parts) == 1 {
		return parts[0].Set
	}
	var (
		buffer [4]*derivedSets
		key    uint64
	)
	origins, size := buffer[:0], 0
	for _, part := range parts {
		key = maphash.Comparable(keySeed, [...]uint64{key, part.Set.key, uint64(part.Share)})
		size += part.Set.Members.Len()
		for _, origin := range part.Set.origins {
			if len(origins) == 0 || origin != origins[len(origins)-1] {
				origins = append(origins, origin)
			}
		}
	}
	worthRemembering := size > fewInstances && len(origins) > 0
	if worthRemembering {
		if known := origins[0].get(key); known != nil && slices.Equal(known.origins, origins) {
			return known
		}
	}
	merged := merge(parts, size, lineage{key, append([]*derivedSets(nil), origins...)})
	if worthRemembering {
		remember(key, merged, size, size)
	}
	return merged
}

func merge(parts []Part, size int, from lineage) *Set {
	shared := false
	for _, part := range parts {
		shared = shared || part.Share != 0
	}
	members := make([]Member, 0, size)
	for _, part := range parts {
		members = part.Set.Members.AppendTo(members)
	}
	if shared {
		share(members, parts)
	}
	merged := newSet(members, shared, from)
	for _, part := range parts {
		merged.addTraits(part.Set.traits) // A duplicate that a part has dropped may have had the lowest TTL.
	}
	return merged
}

// share sets the weights of members, which are those of the parts in order, to the
// smallest whole numbers in the right ratio: NGINX is slow to trust a heavy peer
// again after a failure. A ratio that needs more than 255 is rounded.
func share(members []Member, parts []Part) {
	// Beyond this, a common denominator is no better than any other large number.
	const precise = 1 << 32
	denominator := int64(1)
	for _, part := range parts {
		sum := part.Set.totalWeight()
		denominator = min(denominator/gcd(denominator, sum)*sum, precise)
	}
	weights := make([]int64, 0, len(members))
	var divisor, heaviest int64
	for _, part := range parts {
		unit := int64(max(part.Share, 1)) * denominator / part.Set.totalWeight()
		for member := range part.Set.Members.All {
			weight := unit * int64(member.Weight)
			weights = append(weights, weight)
			divisor, heaviest = gcd(divisor, weight), max(heaviest, weight)
		}
	}
	scale := max(float64(divisor), float64(heaviest)/math.MaxUint8)
	for i, weight := range weights {
		members[i].Weight = uint8(max(math.Round(float64(weight)/scale), 1))
	}
}

func (s *Set) totalWeight() int64 {
	var sum int64
	for member := range s.Members.All {
		sum += int64(member.Weight)
	}
	return sum
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// SetOf returns the set of one address that belongs to no registration.
func SetOf(ip netip.Addr) *Set {
	instance := &Instance{IP: ip, Target: ip.String(), details: &details{ttl: -1, labels: &labels{}}}
	return newSet([]Member{memberOf(instance)}, false, lineage{key: maphash.String(keySeed, instance.Target)})
}
