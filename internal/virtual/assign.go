package virtual

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// reserveFor is how long an address leads nowhere before another service may have it.
// It is far above any TTL, since many clients resolve a name only when they start.
const reserveFor = 24 * time.Hour

// candidates returns the two addresses that a service may have. Nodes of different
// releases must agree on them, so the hash can never change.
func candidates(prefix netip.Prefix, key registry.Key) [2]netip.Addr {
	sum := sha256.Sum256([]byte(key.Namespace + "/" + key.Service))
	size := uint64(1) << (32 - prefix.Bits())
	first := binary.BigEndian.Uint64(sum[0:]) % size
	second := (first + 1 + binary.BigEndian.Uint64(sum[8:])%(size-1)) % size
	return [2]netip.Addr{nthAddress(prefix, first), nthAddress(prefix, second)}
}

func nthAddress(prefix netip.Prefix, n uint64) netip.Addr {
	ip := prefix.Addr().As4()
	binary.BigEndian.PutUint32(ip[:], binary.BigEndian.Uint32(ip[:])+uint32(n))
	return netip.AddrFrom4(ip)
}

// assigner gives services their addresses. Nodes do so without a word between them,
// and a client may get its answer from one node and its rule from another, so:
//
//   - A service takes a candidate only while no other service has it as a candidate.
//   - An address that it has taken leads to it for as long as it exists, unless an
//     older service turns up that shares it.
//   - After that the address is reserved, for the sake of clients that remember it.
type assigner struct {
	prefix    netip.Prefix
	services  map[registry.Key]claimant
	addresses map[netip.Addr]*claims
	// expiries is in order of time. An entry is void if its address was taken back.
	expiries []expiry
	// touched has the addresses whose claims changed since settle.
	touched map[netip.Addr]bool
}

type claimant struct {
	candidates [2]netip.Addr
	// since is the Raft index of the oldest registration when the service was first
	// seen, and newest that of the newest now. Both are 0 for one known only from inherited rules.
	since, newest uint64
}

// claims is the state of one address.
type claims struct {
	// candidateOf has the existing services that have the address as a candidate.
	candidateOf   []registry.Key
	holder        registry.Key
	reservedUntil time.Time
}

func (c *claims) held() bool { return c.holder != registry.Key{} && c.reservedUntil.IsZero() }

func (c *claims) heldBy(key registry.Key) bool { return c.held() && c.holder == key }

func (c *claims) openTo(key registry.Key) bool {
	return len(c.candidateOf) == 1 && (c.holder == key || c.holder == registry.Key{})
}

type expiry struct {
	address netip.Addr
	at      time.Time
}

// newAssigner starts from the holders in the rules of an earlier process.
func newAssigner(prefix netip.Prefix, inherited rules, now time.Time) *assigner {
	a := &assigner{
		prefix:    prefix,
		services:  map[registry.Key]claimant{},
		addresses: map[netip.Addr]*claims{},
		touched:   map[netip.Addr]bool{},
	}
	for address, rule := range inherited {
		if !prefix.Contains(address) {
			continue
		}
		a.touch(address).holder = rule.holder
		own := candidates(prefix, rule.holder)
		switch {
		case !rule.reservedUntil.IsZero():
			a.reserve(address, registry.Earlier(rule.reservedUntil, now.Add(reserveFor)))
		case !slices.Contains(own[:], address): // The range has changed.
			a.reserve(address, now.Add(reserveFor))
		case !a.has(rule.holder):
			a.enter(rule.holder)
		}
	}
	slices.SortFunc(a.expiries, func(x, y expiry) int { return x.at.Compare(y.at) })
	return a
}

func (a *assigner) has(key registry.Key) bool {
	_, found := a.services[key]
	return found
}

func (a *assigner) touch(address netip.Addr) *claims {
	if a.addresses[address] == nil {
		a.addresses[address] = &claims{}
	}
	a.touched[address] = true
	return a.addresses[address]
}

func (a *assigner) reserve(address netip.Addr, until time.Time) {
	a.touch(address).reservedUntil = until
	a.expiries = append(a.expiries, expiry{address, until})
}

func (a *assigner) enter(key registry.Key) {
	a.services[key] = claimant{candidates: candidates(a.prefix, key)}
	for _, address := range a.services[key].candidates {
		claims := a.touch(address)
		claims.candidateOf = append(claims.candidateOf, key)
	}
}

// add notes that a service exists, with the Raft indexes of its oldest and newest registration.
func (a *assigner) add(key registry.Key, oldest, newest uint64, now time.Time) {
	if seen := a.services[key].newest; seen != 0 && oldest > seen {
		a.remove(key, now) // No registration has lasted, so other nodes may have seen it gone.
	}
	if !a.has(key) {
		a.enter(key)
	}
	service := a.services[key]
	if service.since == 0 {
		service.since = oldest
		for _, address := range service.candidates {
			a.touch(address)
		}
	}
	service.newest = newest
	a.services[key] = service
}

// remove notes that a service is gone. It is safe to repeat.
func (a *assigner) remove(key registry.Key, now time.Time) {
	if !a.has(key) {
		return
	}
	for _, address := range a.services[key].candidates {
		claims := a.touch(address)
		claims.candidateOf = slices.DeleteFunc(claims.candidateOf, func(other registry.Key) bool { return other == key })
		if claims.heldBy(key) {
			a.reserve(address, now.Add(reserveFor))
		}
	}
	delete(a.services, key)
}

// settle gives out addresses, once all that happened together has been noted. It
// returns the addresses whose holder, and the services whose address, may have changed.
func (a *assigner) settle(now time.Time) (addresses []netip.Addr, services []registry.Key) {
	a.expire(now)
	affected := map[registry.Key]bool{}
	for address := range a.touched {
		if a.contested(a.addresses[address]) {
			a.reserve(address, now.Add(reserveFor))
		}
		for _, key := range a.addresses[address].candidateOf {
			affected[key] = true
		}
	}
	for key := range affected {
		if address := a.addressOf(key); address.IsValid() {
			claims := a.touch(address)
			claims.holder, claims.reservedUntil = key, time.Time{}
		}
	}
	for address := range a.touched {
		addresses = append(addresses, address)
		if claims := a.addresses[address]; len(claims.candidateOf) == 0 && claims.holder == (registry.Key{}) {
			delete(a.addresses, address)
		}
	}
	a.touched = map[netip.Addr]bool{} // A cleared map would take as long to walk as a full one.
	return addresses, slices.Collect(maps.Keys(affected))
}

// contested reports whether another node may have given the address to another service.
func (a *assigner) contested(c *claims) bool {
	return c.held() && slices.ContainsFunc(c.candidateOf, func(rival registry.Key) bool {
		since := a.services[rival].since
		return rival != c.holder && since != 0 && since <= a.services[c.holder].since
	})
}

func (a *assigner) expire(now time.Time) {
	for ; len(a.expiries) > 0 && !a.expiries[0].at.After(now); a.expiries = a.expiries[1:] {
		due := a.expiries[0]
		if claims := a.addresses[due.address]; claims != nil && claims.reservedUntil.Equal(due.at) {
			a.touch(due.address)
			claims.holder, claims.reservedUntil = registry.Key{}, time.Time{}
		}
	}
}

// addressOf returns the address to answer with, if there is one. An unshared candidate
// comes before one that is only held, since a node that starts now would choose it too.
func (a *assigner) addressOf(key registry.Key) netip.Addr {
	if !a.has(key) {
		return netip.Addr{}
	}
	for _, address := range a.services[key].candidates {
		if a.addresses[address].openTo(key) {
			return address
		}
	}
	if held := a.heldBy(key); len(held) > 0 {
		return held[0]
	}
	return netip.Addr{}
}

// heldBy returns the addresses that lead to a service.
func (a *assigner) heldBy(key registry.Key) (held []netip.Addr) {
	for _, address := range a.services[key].candidates {
		if claims := a.addresses[address]; claims != nil && claims.heldBy(key) {
			held = append(held, address)
		}
	}
	return held
}

// ruleFor returns the rule of an address, given the routes of each service.
func (a *assigner) ruleFor(address netip.Addr, routesOf func(registry.Key) routes) rule {
	claims := a.addresses[address]
	switch {
	case claims == nil:
		return rule{}
	case claims.held():
		return rule{holder: claims.holder, routes: routesOf(claims.holder)}
	}
	return rule{holder: claims.holder, reservedUntil: claims.reservedUntil}
}
