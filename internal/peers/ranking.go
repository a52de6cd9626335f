package peers

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/corednsnomad/coredns-nomad/internal/chunked"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// member is one registered peer.
type member struct {
	address, node string
}

// ranking is the registered peers in the order in which they become hubs. That goes by a hash of their node, so
// one which is replaced by an update keeps its place. A node's second peer comes after every node's first.
// Of those that have the same address, the first ID counts. A ranking is never modified.
type ranking struct {
	registrations registry.Registrations
	// byAddress and byNode have the usable registrations, and ranked those that count.
	byAddress, byNode chunked.List[*candidate]
	ranked            chunked.List[placed]
	// members returns those that are ranked. A follower has no need of it.
	members func() []member
}

type candidate struct {
	member
	id       string
	endpoint netip.AddrPort
	hash     uint64
}

type placed struct {
	*candidate
	// ordinal counts those before it on its node.
	ordinal int
}

func compareAddresses(a, b *candidate) int {
	if order := a.endpoint.Compare(b.endpoint); order != 0 {
		return order
	}
	return cmp.Or(strings.Compare(a.id, b.id), strings.Compare(a.node, b.node))
}

func compareNodes(a, b *candidate) int {
	if order := strings.Compare(a.node, b.node); order != 0 {
		return order
	}
	return cmp.Or(strings.Compare(a.id, b.id), a.endpoint.Compare(b.endpoint))
}

func comparePlaces(a, b placed) int {
	if order := cmp.Or(cmp.Compare(a.ordinal, b.ordinal), cmp.Compare(a.hash, b.hash)); order != 0 {
		return order
	}
	return strings.Compare(a.node, b.node)
}

// hash is part of the protocol: all releases must agree on it.
func hash(text string) uint64 {
	digest := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(digest[:])
}

// appendCandidate leaves out a registration that is nil, unusable, or not of the job if one is given.
func appendCandidate(list []*candidate, r *registry.Registration, job string) []*candidate {
	if r == nil {
		return list
	}
	ip, err := netip.ParseAddr(r.Address)
	if err != nil || r.Port < 1 || r.Port > math.MaxUint16 || job != "" && r.Job != job {
		return list
	}
	endpoint := netip.AddrPortFrom(ip.Unmap(), uint16(r.Port))
	return append(list, &candidate{member{endpoint.String(), r.Node}, r.ID, endpoint, hash(r.Node)})
}

func newRanking(registrations []registry.Registration, job string) *ranking {
	return new(ranking).next(registry.RegistrationsOf(registrations...), job)
}

// next returns the ranking of other registrations. It looks only at the nodes that the difference concerns,
// since every node has a peer, and every peer sees each change.
func (r *ranking) next(registrations registry.Registrations, job string) *ranking {
	var left, came []*candidate
	for was, is := range registrations.ChangesSince(r.registrations) {
		left, came = appendCandidate(left, was, job), appendCandidate(came, is, job)
	}
	next := &ranking{
		registrations: registrations,
		byAddress:     r.byAddress.Exchange(left, came, compareAddresses),
		byNode:        r.byNode.Exchange(left, came, compareNodes),
	}
	var nodes []string
	for _, changed := range slices.Concat(left, came) {
		for _, holder := range [...]*candidate{r.holderOf(changed.endpoint), next.holderOf(changed.endpoint)} {
			if holder != nil {
				nodes = append(nodes, holder.node)
			}
		}
	}
	slices.Sort(nodes)
	var were, are []placed
	for _, node := range slices.Compact(nodes) {
		were, are = append(were, r.placedOn(node)...), append(are, next.placedOn(node)...)
	}
	next.ranked = r.ranked.Exchange(were, are, comparePlaces)
	next.members = sync.OnceValue(func() []member {
		members := make([]member, 0, next.size())
		for p := range next.ranked.All {
			members = append(members, p.member)
		}
		return members
	})
	return next
}

// firstFrom returns the first registration whose address is not before the given one, or nil.
func (r *ranking) firstFrom(endpoint netip.AddrPort) *candidate {
	if at := r.byAddress.Search(func(c *candidate) bool { return c.endpoint.Compare(endpoint) >= 0 }); at < r.byAddress.Len() {
		return r.byAddress.At(at)
	}
	return nil
}

// holderOf returns the registration that counts for an address, or nil.
func (r *ranking) holderOf(endpoint netip.AddrPort) *candidate {
	if first := r.firstFrom(endpoint); first != nil && first.endpoint == endpoint {
		return first
	}
	return nil
}

func (r *ranking) placedOn(node string) (list []placed) {
	for _, c := range r.byNode.Range(r.byNode.Span(func(c *candidate) int { return strings.Compare(c.node, node) })) {
		if r.holderOf(c.endpoint) == c {
			list = append(list, placed{c, len(list)})
		}
	}
	return list
}

func (r *ranking) size() int { return r.ranked.Len() }

// find returns the rank of the peer at an address, and its node.
func (r *ranking) find(address string) (rank int, node string, isRanked bool) {
	endpoint, _ := netip.ParseAddrPort(address)
	holder := r.holderOf(endpoint)
	if holder == nil || holder.address != address {
		return 0, "", false
	}
	for own := (placed{candidate: holder}); ; own.ordinal++ {
		if rank := r.ranked.Search(func(p placed) bool { return comparePlaces(p, own) >= 0 }); r.ranked.At(rank).address == address {
			return rank, holder.node, true
		}
	}
}

func (r *ranking) has(address string) bool {
	_, _, isRanked := r.find(address)
	return isRanked
}

func (r *ranking) hasHost(ip netip.Addr) bool {
	first := r.firstFrom(netip.AddrPortFrom(ip, 0))
	return first != nil && first.endpoint.Addr() == ip
}
