package publish

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

// Bytes of heap, beside the text. TestAtSizeMemoryIsCountedAsItIsUsed holds them to the truth.
const (
	nodeSize   = 110
	recordSize = 56
	// entrySize is what the Publisher keeps of a tracked name.
	entrySize = 330
	ownerSize = 200
	// maxOwnerBytes is room for several hundred owners.
	maxOwnerBytes = 256 << 10
)

const (
	// claimType stands for a claim's TXT record, which is kept with the name that it is about.
	claimType Type = "claim"
	// opaqueType has Record.Opaque as its data.
	opaqueType Type = "opaque"
)

// zone is what we keep of the outside zone: the owners, the tracked names, and the names above those.
type zone struct {
	origin string
	memory *memory.Account
	nodes  map[string]*node
	// listed is set if a read shows only the names that it asks for.
	listed bool
	// skipped holds the other names that have records.
	skipped nameFilter
	// pointedTo counts the kept SRV records of each target.
	pointedTo map[string]int

	heartbeats map[string]RRset
	// claimsBy counts each owner's claims, kept or not.
	claimsBy   map[string]int
	ownerBytes int
}

type node struct {
	records []record
	// tenant is the namespace that pays for it, or "" if none has asked for it.
	tenant string
	// users counts the tracked names at or below it.
	users int32
	// unread is set if records may have passed before it was tracked, or changed since it was listed, and tooLarge if some did not fit.
	unread, tooLarge bool
}

// record has no Data if only its existence matters.
type record struct {
	Value
	ttl uint32
}

func (r record) size() int { return recordSize + len(r.Data) }

func newZone(origin string, filterBytes int, listed bool) *zone {
	return &zone{
		origin: origin, listed: listed, nodes: map[string]*node{origin: {users: 1, unread: listed}}, skipped: newNameFilter(filterBytes),
		pointedTo: map[string]int{}, heartbeats: map[string]RRset{}, claimsBy: map[string]int{},
	}
}

// upwards yields a name and those above it, up to the origin.
func (z *zone) upwards(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for len(name) >= len(z.origin) && yield(name) {
			_, name, _ = strings.Cut(name, ".")
		}
	}
}

// track keeps the records of a name from now on, until untrack.
func (z *zone) track(name, tenant string) {
	for above := range z.upwards(name) {
		if z.nodes[above] == nil {
			z.nodes[above] = &node{tenant: tenant, unread: z.listed || z.skipped.mayHold(above)}
			z.memory.Charge(tenant, nodeSize+len(above))
		}
		z.nodes[above].users++
	}
	z.memory.Charge(z.nodes[name].tenant, entrySize)
}

func (z *zone) untrack(name string) {
	z.memory.Charge(z.nodes[name].tenant, -entrySize)
	for above := range z.upwards(name) {
		n := z.nodes[above]
		if n.users--; n.users > 0 {
			continue
		}
		if len(n.records) > 0 || n.unread || n.tooLarge {
			z.skipped.add(above)
		}
		z.empty(n)
		z.memory.Charge(n.tenant, -nodeSize-len(above))
		delete(z.nodes, above)
	}
}

// assign makes a namespace pay for a tracked name, if none does yet.
func (z *zone) assign(name, tenant string) {
	n := z.nodes[name]
	if n.tenant != "" || name == z.origin {
		return
	}
	size := nodeSize + len(name) + entrySize
	for _, r := range n.records {
		size += r.size()
	}
	z.memory.Charge("", -size)
	z.memory.Charge(tenant, size)
	n.tenant = tenant
}

func (z *zone) empty(n *node) {
	for _, r := range n.records {
		z.memory.Charge(n.tenant, -r.size())
		count(z.pointedTo, r.target(), -1)
	}
	n.records, n.unread, n.tooLarge = nil, false, false
}

// reset prepares for a read of the whole zone.
func (z *zone) reset() {
	for _, n := range z.nodes {
		z.empty(n)
	}
	z.skipped.clear()
	z.forgetHeartbeats()
	z.claimsBy = map[string]int{}
}

func (z *zone) forgetHeartbeats() { z.heartbeats, z.ownerBytes = map[string]RRset{}, 0 }

// outdate has a name listed again before it is planned. A transfer shows its changes anyway.
func (z *zone) outdate(name string) { z.nodes[name].unread = z.nodes[name].unread || z.listed }

func count(counts map[string]int, key string, by int) {
	if counts[key] += by; counts[key] <= 0 || key == "" {
		delete(counts, key)
	}
}

// edit adds or removes a record of a name, or notes that it was skipped. It reports whether the name is kept.
func (z *zone) edit(name string, r record, removed bool) bool {
	n := z.nodes[name]
	if n == nil {
		z.skipped.add(name)
		return false
	}
	if r.Type != claimType && r.Type != opaqueType && !slices.Contains(publishedTypes(name), r.Type) {
		r.Data = ""
	}
	at := slices.IndexFunc(n.records, func(other record) bool { return other.Value == r.Value })
	switch {
	case removed && at < 0:
	case removed:
		n.records = slices.Delete(n.records, at, at+1)
		if cap(n.records) > 2*len(n.records) {
			n.records = slices.Clone(n.records)
		}
		z.memory.Charge(n.tenant, -r.size())
		count(z.pointedTo, r.target(), -1)
	case at >= 0 && r.Data != "":
		n.records[at].ttl = r.ttl
	case r.Type.redirects() && at < 0: // The names below must know, whoever they belong to.
		z.memory.Charge(n.tenant, r.size())
		n.records = append(n.records, r)
	case !z.memory.TakeFor(n.tenant, r.size()):
		n.tooLarge = true
	default:
		r.Data = strings.Clone(r.Data)
		n.records = append(n.records, r)
		count(z.pointedTo, r.target(), 1)
	}
	return true
}

func (z *zone) editHeartbeat(owner string, r Record) {
	set := z.heartbeatSet(owner)
	at, found := slices.BinarySearch(set.Data, r.Data)
	switch {
	case z.hasTooManyOwners() || found != r.Removed:
		return
	case r.Removed:
		set.Data = slices.Delete(set.Data, at, at+1)
		z.ownerBytes -= ownerSize + len(r.Data)
	default:
		set.Data, set.TTL = slices.Insert(set.Data, at, r.Data), r.TTL
		z.ownerBytes += ownerSize + len(r.Data)
	}
	z.heartbeats[owner] = set
	if len(set.Data) == 0 {
		delete(z.heartbeats, owner)
	}
}

func (z *zone) countClaim(owner string, removed bool) {
	switch {
	case z.hasTooManyOwners():
	case removed:
		count(z.claimsBy, owner, -1)
	default:
		count(z.claimsBy, strings.Clone(owner), 1)
	}
}

// hasTooManyOwners holds until the next reset, since nothing about owners is noted meanwhile.
func (z *zone) hasTooManyOwners() bool { return z.ownerBytes+ownerSize*len(z.claimsBy) > maxOwnerBytes }

// isUnread reports whether we may have missed a record of a tracked name, or a delegation above it.
func (z *zone) isUnread(name string) bool {
	for above := range z.upwards(name) {
		if z.nodes[above].unread {
			return true
		}
	}
	return false
}

// rrset returns a set of a tracked name, with its data sorted.
func (z *zone) rrset(name string, rrtype Type) RRset {
	set := RRset{Name: name, Type: rrtype}
	for _, r := range z.nodes[name].records {
		if r.Type == rrtype {
			set.Data, set.TTL = append(set.Data, r.Data), r.ttl
		}
	}
	slices.Sort(set.Data)
	return set
}

func (z *zone) claimSet(name string) RRset {
	set := z.rrset(name, claimType)
	set.Name, set.Type = claimName(name, z.origin), TXT
	return set
}

// publishedTypes are those that a claim to the name can list.
func publishedTypes(name string) []Type {
	if isSRVName(name) {
		return []Type{SRV, CNAME}
	}
	return []Type{A, AAAA, CNAME}
}

// values returns what the name holds of the published types.
func (z *zone) values(name string) values {
	present := values{}
	for _, r := range z.nodes[name].records {
		if slices.Contains(publishedTypes(name), r.Type) {
			present[r.Value] = struct{}{}
		}
	}
	return present
}

// claims fails if there is one that it cannot read, since that may cover any value.
func (z *zone) claims(name string) ([]claim, error) {
	set := z.claimSet(name)
	claims := make([]claim, len(set.Data))
	for i, text := range set.Data {
		c, err := decodeClaim(text)
		if err != nil {
			return nil, fmt.Errorf("cannot read a record at %s: %w", set.Name, err)
		}
		claims[i] = c
	}
	return claims, nil
}

// claimed returns the values that an owner claims.
func claimed(claims []claim, owner string) values {
	all := values{}
	for _, c := range claims {
		if c.owner == owner {
			maps.Copy(all, c.values)
		}
	}
	return all
}

// owners returns everyone who has a heartbeat or a claim.
func (z *zone) owners() map[string]struct{} {
	owners := map[string]struct{}{}
	for owner := range z.heartbeats {
		owners[owner] = struct{}{}
	}
	for owner := range z.claimsBy {
		owners[owner] = struct{}{}
	}
	return owners
}

func (z *zone) heartbeatSet(owner string) RRset {
	if set, found := z.heartbeats[owner]; found {
		return set
	}
	return RRset{Name: heartbeatName(owner, z.origin), Type: TXT}
}

// heartbeat returns the zero value if the owner has none.
func (z *zone) heartbeat(owner string) (heartbeat, error) {
	set := z.heartbeatSet(owner)
	if len(set.Data) == 0 {
		return heartbeat{}, nil
	}
	if len(set.Data) > 1 {
		return heartbeat{}, fmt.Errorf("%s holds %d TXT records, expected one", set.Name, len(set.Data))
	}
	beat, err := decodeHeartbeat(set.Data[0])
	if err != nil {
		return heartbeat{}, fmt.Errorf("cannot read the record at %s: %w", set.Name, err)
	}
	return beat, nil
}

// delegation returns the name whose NS or DNAME record hides this one, or "".
func (z *zone) delegation(name string) string {
	for above := range z.upwards(name) {
		hides := func(r record) bool { return r.Type == DNAME && above != name || r.Type == NS && above != z.origin }
		if slices.ContainsFunc(z.nodes[above].records, hides) {
			return above
		}
	}
	return ""
}
