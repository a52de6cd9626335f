package virtual

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// State is what has become of a service. The names are metric labels.
type State uint8

// The states of a service.
const (
	// Routed services have an address that leads to an instance.
	Routed State = iota
	// Refused services have an address, and no instance for it.
	Refused
	// NoAddress is for a service that shares both of its candidates.
	NoAddress
	// Ambiguous services need the tag dns.port.
	Ambiguous
	states
)

func (s State) String() string {
	return [states]string{"routed", "refused", "no_address", "ambiguous"}[s]
}

// Why a service has no address, in words that are fit for any DNS client.
const (
	problemNotYet    = "the rule for this virtual address is not written yet"
	problemFailing   = "the rules for virtual addresses cannot be written"
	problemNoAddress = "the range of virtual addresses is too full to give this service one of its own"
	problemAmbiguous = "an allocation registers this service on several ports, and none has the tag dns.port"
)

// answer is a service as the kernel has it.
type answer struct {
	key     registry.Key
	address netip.Addr
	plan    *plan
}

func (a answer) state() State {
	switch {
	case a.plan.ambiguous:
		return Ambiguous
	case !a.address.IsValid():
		return NoAddress
	case len(a.plan.routes) == 0:
		return Refused
	}
	return Routed
}

// answers is never modified once stored. A clone shares what it does not change.
type answers struct {
	tree   *btree.BTreeG[answer]
	counts [states]int
}

func newAnswers() *answers {
	less := func(a, b answer) bool {
		return cmp.Or(cmp.Compare(a.key.Service, b.key.Service), cmp.Compare(a.key.Namespace, b.key.Namespace)) < 0
	}
	return &answers{tree: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})}
}

func inheritedAnswers(prefix netip.Prefix, inherited rules) *answers {
	all := newAnswers()
	for _, rule := range inherited {
		// The second last: a service takes it only when it has had to leave the first.
		for _, address := range candidates(prefix, rule.holder) {
			if own := inherited[address]; own.holder == rule.holder && own.reservedUntil.IsZero() {
				all.set(answer{rule.holder, address, &plan{routes: own.routes}})
			}
		}
	}
	return all
}

func (a *answers) clone() *answers { return &answers{tree: a.tree.Copy(), counts: a.counts} }

func (a *answers) get(key registry.Key) (answer, bool) { return a.tree.Get(answer{key: key}) }

func (a *answers) set(next answer) {
	if old, replaced := a.tree.Set(next); replaced {
		a.counts[old.state()]--
	}
	a.counts[next.state()]++
}

func (a *answers) delete(key registry.Key) {
	if old, deleted := a.tree.Delete(answer{key: key}); deleted {
		a.counts[old.state()]--
	}
}

// Address returns the address of a service that exists, or why there is none. The key is
// in lower case. A nameless service has no virtual name; the others have one that cannot
// be answered now. It takes no lock.
func (r *Router) Address(key registry.Key) (ip netip.Addr, problem string, nameless bool) {
	found, written := r.answers.Load().get(key)
	switch {
	case !written && r.failure.Load() != nil:
		return ip, problemFailing, false
	case !written:
		return ip, problemNotYet, false
	case found.state() == Ambiguous:
		return ip, problemAmbiguous, true
	case found.state() == NoAddress:
		return ip, problemNoAddress, false
	}
	return found.address, "", false
}

// Explain says where a service's address leads on this node, or why it has none.
func (r *Router) Explain(key registry.Key) []string {
	var lines []string
	switch found, written := r.answers.Load().get(key); {
	case !written:
		lines = []string{"this node has no rule for the service"}
	case found.state() == Ambiguous:
		lines = slices.Concat([]string{problemAmbiguous}, found.plan.notes)
	case found.state() == NoAddress:
		own := candidates(r.options.Range, key)
		lines = []string{problemNoAddress, fmt.Sprintf("its candidates %s and %s are also those of other services, or reserved", own[0], own[1])}
	default:
		lines = slices.Concat([]string{"virtual address " + found.address.String()}, found.plan.describe())
	}
	if failure := r.failure.Load(); failure != nil {
		lines = append(lines, fmt.Sprintf("%s: %v", problemFailing, *failure))
	}
	return lines
}
