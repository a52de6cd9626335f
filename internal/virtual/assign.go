package virtual

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"
)

// assigner gives names their addresses. Nodes do so without a word between them,
// and a client may get its answer from one node and its rule from another, so:
//
//   - A name takes a candidate only while no rival has it as a candidate.
//   - The address then leads to that name for as long as it exists, and when it comes
//     back, unless another node may be answering a rival with it.
//   - In between the address is reserved, for the sake of clients that remember it.
type assigner struct {
	prefix netip.Prefix
	budget *budget

	claimants *btree.BTreeG[*claimant]
	claims    *btree.BTreeG[claim]
	rules     rules
	// unaddressed has the claimants that get no answer.
	unaddressed *btree.Set[name]
	expiries    btree.Set[expiry]
	lingering   lasting

	// touched has the addresses whose claims have changed since settle, some of them twice.
	touched []address
}

// claimant is a name that exists.
type claimant struct {
	name name
	// since is the Raft index of the oldest registration when the name was first
	// seen, and newest that of the newest now. Both are 0 for one known only from inherited rules.
	since, newest uint64
	plan          *plan
}

// claim says that an address is a candidate of a claimant.
type claim struct {
	address  address
	claimant *claimant
}

// nobody holds an address that is reserved for a name which this node does not know.
const nobody name = "/"

// newAssigner starts from the holders in the rules of an earlier process.
func newAssigner(prefix netip.Prefix, inherited rules, b *budget, now time.Time) *assigner {
	options := btree.Options{NoLocks: true}
	a := &assigner{
		prefix: prefix, budget: b, rules: inherited.clone(), unaddressed: &btree.Set[name]{}, lingering: lasting{},
		claimants: btree.NewBTreeGOptions(func(x, y *claimant) bool { return x.name < y.name }, options),
		claims: btree.NewBTreeGOptions(func(x, y claim) bool {
			return x.address < y.address || x.address == y.address && x.claimant.name < y.claimant.name
		}, options),
	}
	for r := range inherited.Scan {
		a.touched = append(a.touched, r.address)
		switch {
		case !prefix.Contains(r.address.ip()):
			a.rules.Delete(r)
		case !r.held() || !a.isCandidate(r): // If it is held, the range has changed.
			latest := unixTimeOf(now.Add(reserveFor))
			a.reserve(r, min(cmp.Or(r.reservedUntil, latest), latest))
		case a.claimant(r.holder) == nil:
			a.enter(r.holder, r.plan)
		}
	}
	return a
}

func (a *assigner) isCandidate(r rule) bool {
	own := r.holder.candidates(a.prefix)
	return slices.Contains(own[:], r.address)
}

// claimant returns nil for a name that does not exist.
func (a *assigner) claimant(n name) *claimant {
	found, _ := a.claimants.Get(&claimant{name: n})
	return found
}

// namesUnder returns the names that begin with a text.
func (a *assigner) namesUnder(start name) (found []name) {
	a.claimants.Ascend(&claimant{name: start}, func(c *claimant) bool {
		under := strings.HasPrefix(string(c.name), string(start))
		if under {
			found = append(found, c.name)
		}
		return under
	})
	return found
}

var firstClaimant = &claimant{}

func (a *assigner) claimantsOf(at address) (found []*claimant) {
	a.claims.Ascend(claim{at, firstClaimant}, func(next claim) bool {
		if next.address == at {
			found = append(found, next.claimant)
		}
		return next.address == at
	})
	return found
}

func (a *assigner) enter(n name, p *plan) *claimant {
	c := &claimant{name: n, plan: p}
	a.claimants.Set(c)
	a.budget.charge(n, cost(n, p.routes))
	for _, at := range n.candidates(a.prefix) {
		a.claims.Set(claim{at, c})
	}
	return c
}

// set notes that a name exists, with the Raft indexes of its oldest and newest registration.
func (a *assigner) set(n name, p *plan, oldest, newest uint64) {
	c := a.claimant(n)
	if c == nil {
		c = a.enter(n, p)
	}
	before := *c
	// If no registration has lasted, other nodes may have seen the name gone.
	if c.since == 0 || oldest > c.newest {
		c.since = oldest
	}
	if !p.equal(c.plan) {
		a.budget.charge(n, cost(n, p.routes)-cost(n, c.plan.routes))
		c.plan = p
	}
	if *c != before || before.since == 0 {
		own := n.candidates(a.prefix)
		a.touched = append(a.touched, own[:]...)
	}
	c.newest = newest
}

// remove notes that a name is gone. It is safe to repeat.
func (a *assigner) remove(n name, now time.Time) {
	c, existed := a.claimants.Delete(&claimant{name: n})
	if !existed {
		return
	}
	a.budget.charge(n, -cost(n, c.plan.routes))
	a.unaddressed.Delete(n)
	for _, at := range n.candidates(a.prefix) {
		a.claims.Delete(claim{at, c})
		a.touched = append(a.touched, at)
		switch r := a.rules.get(at); {
		case r.held() && r.holder == n:
			a.reserve(r, unixTimeOf(now.Add(reserveFor)))
		case r.free() && slices.ContainsFunc(a.claimantsOf(at), func(rival *claimant) bool { return a.wouldMoveTo(rival, at, c) }):
			// It has been shared since this node started, and on others it may be the leaver's.
			a.reserve(rule{address: at, holder: nobody}, unixTimeOf(now.Add(reserveFor)))
		}
	}
}

// wouldMoveTo reports whether a name holds its second candidate, and the leaver kept it from its first.
func (a *assigner) wouldMoveTo(c *claimant, at address, leaver *claimant) bool {
	own := c.name.candidates(a.prefix)
	return c.yieldsTo(leaver) && own[0] == at && a.rules.get(own[1]).holder == c.name
}

// settle gives out addresses, once all that happened together has been noted. It returns
// the addresses whose rule may have changed, and the names that are newly without one.
func (a *assigner) settle(now time.Time) (changed []address, unaddressed []name) {
	a.expire(now)
	// A claim also decides whether its rivals are cornered, and so about their other candidates.
	a.touchOtherCandidates()
	for _, at := range a.touched {
		r := a.rules.get(at)
		if r.held() && a.contested(a.claimant(r.holder), at) {
			a.reserve(r, unixTimeOf(now.Add(reserveFor)))
		}
	}
	for _, at := range a.touched {
		claimants := a.claimantsOf(at)
		for _, c := range claimants {
			if a.assign(c) {
				a.unaddressed.Delete(c.name)
			} else if !a.unaddressed.Contains(c.name) {
				a.unaddressed.Insert(c.name)
				unaddressed = append(unaddressed, c.name)
			}
		}
		// A node that never knew the name may answer a claimant with the address.
		if r := a.rules.get(at); r.reservedUntil != 0 {
			r.answered = len(claimants) == 0 && a.isCandidate(r)
			a.rules.Set(r)
			a.lingering.note(r)
		}
	}
	a.touchOtherCandidates()
	changed, a.touched = a.touched, nil
	return changed, unaddressed
}

func (a *assigner) touchOtherCandidates() {
	slices.Sort(a.touched)
	a.touched = slices.Compact(a.touched)
	var others []address
	for _, at := range a.touched {
		for _, c := range a.claimantsOf(at) {
			for _, other := range c.name.candidates(a.prefix) {
				if _, found := slices.BinarySearch(a.touched, other); !found {
					others = append(others, other)
				}
			}
		}
	}
	a.touched = append(a.touched, others...)
	slices.Sort(a.touched)
	a.touched = slices.Compact(a.touched)
}

// assign brings the rules of a name's candidates up to date, and reports whether it has an answer.
func (a *assigner) assign(c *claimant) bool {
	answer, found := a.answerFor(c)
	for _, at := range c.name.candidates(a.prefix) {
		old, next := a.rules.get(at), rule{address: at, holder: c.name, plan: c.plan, answered: found && at == answer}
		if old != next && (next.answered || old.holder == c.name && !a.contested(c, at)) {
			a.release(old)
			a.rules.Set(next)
		}
	}
	return found
}

// answerFor prefers an unshared candidate to one that is only held, since a node that
// starts now would choose it too.
func (a *assigner) answerFor(c *claimant) (address, bool) {
	own := c.name.candidates(a.prefix)
	for _, at := range own {
		if r := a.rules.get(at); (r.free() || r.holder == c.name) && !a.hasRival(c, at, always) {
			return at, true
		}
	}
	for _, at := range own {
		if a.rules.get(at).holder == c.name && a.cornered(c) && !a.hasRival(c, at, c.isJuniorTo) {
			return at, true
		}
	}
	return 0, false
}

func always(*claimant) bool { return true }

// yieldsTo reports whether the other is a rival for a common candidate. No tag is a service's.
func (c *claimant) yieldsTo(other *claimant) bool {
	return other != c && (c.name.isTag() || !other.name.isTag())
}

func (c *claimant) isJuniorTo(rival *claimant) bool {
	return c.name.isTag() && !rival.name.isTag() || rival.since != 0 && rival.since <= c.since
}

func (a *assigner) hasRival(c *claimant, at address, counts func(*claimant) bool) bool {
	return slices.ContainsFunc(a.claimantsOf(at), func(other *claimant) bool { return c.yieldsTo(other) && counts(other) })
}

// cornered reports whether a name shares both its candidates.
func (a *assigner) cornered(c *claimant) bool {
	own := c.name.candidates(a.prefix)
	return a.hasRival(c, own[0], always) && a.hasRival(c, own[1], always)
}

// contested reports whether another node may answer a rival with the address.
func (a *assigner) contested(c *claimant, at address) bool {
	return a.hasRival(c, at, func(rival *claimant) bool { return !rival.yieldsTo(c) || c.isJuniorTo(rival) && a.cornered(rival) })
}
