package virtual

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/view"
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
	problemNoMemory  = "the memory for virtual addresses is full"
	problemAmbiguous = "an allocation registers this service on several ports, and none has the tag dns.port"
)

// answers is what the kernel has. It is never modified once stored.
type answers struct {
	rules rules
	// complete is set once the rules have followed a view.
	complete    bool
	unaddressed *btree.Set[name]
	namespaces  lasting
	// short has the namespaces that are short of memory.
	short map[string]int
}

func newAnswers() *answers { return &answers{rules: newRules(), unaddressed: &btree.Set[name]{}} }

func inheritedAnswers(prefix netip.Prefix, inherited rules) *answers {
	all := &answers{rules: newRules(), unaddressed: &btree.Set[name]{}, namespaces: lasting{}}
	for r := range inherited.Scan {
		// A name takes its second candidate only when it has had to leave the first.
		own := r.holder.candidates(prefix)
		second := inherited.get(own[1])
		r.answered = r.address == own[1] || r.address == own[0] && (second.holder != r.holder || r.held() && !second.held())
		all.rules.Load(r)
		all.namespaces.note(r)
	}
	return all
}

// find takes the text of a name, so that a query needs no allocation.
func (a *answers) find(prefix netip.Prefix, text []byte) (rule, bool) {
	for _, at := range candidates(prefix, text) {
		if r := a.rules.get(at); r.answered && string(r.holder) == string(text) && r.current() {
			return r, true
		}
	}
	return rule{}, false
}

func (a *answers) countServices() (counts [states]int) {
	for r := range a.rules.Scan {
		switch {
		case !r.held() || !r.answered || r.holder.isTag():
		case r.plan.ambiguous:
			counts[Ambiguous]++
		case len(r.plan.routes) == 0:
			counts[Refused]++
		default:
			counts[Routed]++
		}
	}
	for n := range a.unaddressed.Scan {
		if !n.isTag() {
			counts[NoAddress]++
		}
	}
	return counts
}

// Address implements view.VirtualAddresses.
func (r *Router) Address(parts view.VirtualName) (ip netip.Addr, problem string, nameless bool) {
	given := r.answers.Load()
	found, written := given.find(r.options.Range, appendName(make([]byte, 0, maxName), parts))
	_, short := given.short[parts.Namespace]
	switch {
	case found.held() && found.plan.ambiguous:
		return ip, problemAmbiguous, true
	case written:
		return found.address.ip(), "", false
	case given.unaddressed.Len() > 0 && given.unaddressed.Contains(nameOf(parts)):
		return ip, problemNoAddress, false
	case r.failure.Load() != nil:
		return ip, problemFailing, false
	case short:
		return ip, problemNoMemory, false
	}
	return ip, problemNotYet, false
}

// Namespaces implements view.VirtualAddresses.
func (r *Router) Namespaces() iter.Seq[string] {
	return func(yield func(string) bool) {
		for namespace, until := range r.answers.Load().namespaces {
			if time.Now().Before(until) && !yield(namespace) {
				return
			}
		}
	}
}

// NameIn implements view.VirtualAddresses.
func (r *Router) NameIn(prefix netip.Prefix) (first view.VirtualName, known bool) {
	if !prefix.Overlaps(r.options.Range) {
		return first, true
	}
	given := r.answers.Load()
	given.rules.Ascend(rule{address: addressOf(prefix.Addr())}, func(next rule) bool {
		inside := prefix.Contains(next.address.ip())
		if inside && next.current() && (next.plan == nil || !next.plan.ambiguous) {
			first = next.holder.parts()
		}
		return inside && first.Service == ""
	})
	return first, given.complete && r.failure.Load() == nil
}

// Explain implements view.VirtualAddresses.
func (r *Router) Explain(parts view.VirtualName) []string {
	n := nameOf(parts)
	found, _ := r.answers.Load().find(r.options.Range, []byte(n))
	_, left := r.planner().plan(r.options.Live.Current().Service(parts), found.routes(), widest)
	var lines []string
	switch ip, problem, _ := r.Address(parts); {
	case problem == problemAmbiguous:
		lines = slices.Concat([]string{problem}, left)
	case problem == problemNoAddress:
		own := n.candidates(r.options.Range)
		lines = []string{problem, fmt.Sprintf("its candidates %s and %s are also those of other names, or reserved", own[0], own[1])}
	case found.held():
		lines = slices.Concat([]string{"virtual address " + ip.String()}, found.plan.describe(), left)
	case !found.free():
		remaining := time.Until(found.lingersUntil()).Round(time.Second)
		lines = []string{"virtual address " + ip.String(), fmt.Sprintf("connections are refused: the last instance has gone, and the name goes in %s", remaining)}
	default:
		lines = []string{"this node has no rule for the name"}
	}
	if _, short := r.answers.Load().short[parts.Namespace]; short {
		lines = append(lines, problemNoMemory+" for this namespace, so names, instances or weights are left out")
	}
	if failure := r.failure.Load(); failure != nil {
		lines = append(lines, fmt.Sprintf("%s: %v", problemFailing, *failure))
	}
	return lines
}
