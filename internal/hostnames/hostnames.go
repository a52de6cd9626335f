// Package hostnames keeps the addresses of the hostnames that registrations
// give, so that a query never waits for another DNS server.
package hostnames

import (
	"container/list"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// maxPerNamespace is the most distinct names that are resolved for one namespace.
const maxPerNamespace = 1000

// nameSize is what a name takes while it is resolved, with minAddresses.
const nameSize, minAddresses = 1280, 8

// addressBudget is how many addresses of one family all services together keep for their names.
// Each name gets an equal share, but at least minAddresses.
func (r *Resolver) addressBudget() int { return min(r.opts.Memory.Limit()/256, 1<<16) }

// State says how far a name has got.
type State int

const (
	// Pending is a name that has never been answered.
	Pending State = iota
	// Resolved is a name that has been answered, though perhaps with no address.
	Resolved
	// OverLimit is a name that waits for a place among maxPerNamespace, or for memory.
	OverLimit
)

// Result is what is known of a name.
type Result struct {
	State State
	// Addrs is sorted, shared and never modified.
	Addrs []netip.Addr
	// Expires is when the lowest TTL behind Addrs runs out. It is in the past
	// while refreshes fail, and nil if there is no address.
	Expires *Expiry
}

// Equal reports whether two results say the same, and will expire together.
func (r Result) Equal(other Result) bool {
	return r.State == other.State && r.Expires == other.Expires && slices.Equal(r.Addrs, other.Addrs)
}

// Options configures a Resolver.
type Options struct {
	// Servers are the resolvers to ask, in order, as host:port. With none, those
	// of /etc/resolv.conf are asked; it is not read until a name needs it.
	Servers []string
	// Changed receives the services for one of whose names Lookup now gives
	// another Result. Only Run calls it, with no lock held.
	Changed func([]registry.Key)
	Memory  *memory.Account
	Log     registry.Logger
}

// Stats is a Resolver's state in numbers.
type Stats struct {
	// Names counts the distinct names that are kept up to date, and Unresolved
	// those of them that have no address.
	Names, Unresolved int
	// OverLimit counts the names that wait for a place, in each namespace.
	OverLimit int
	// Queries counts the messages sent, and Failures the look-ups that no server answered.
	Queries, Failures uint64
}

// Resolver follows the names given to Track.
// Its methods are safe for concurrent use, and only Run does I/O.
type Resolver struct {
	opts   Options
	client *client
	// resolve asks for one type of one name.
	resolve func(ctx context.Context, host string, qtype uint16) (answer, error)
	wake    wait.Signal

	mu         sync.Mutex // guards all below, and all that is reached from it
	hosts      map[registry.Key]map[string]struct{}
	namespaces map[string]*namespace
	names      map[string]*name
	queue      *btree.BTreeG[*family]
	changed    map[registry.Key]struct{}
	warnings   []string // for Run to log once it has released mu
	stats      Stats
	// references is the sum of the sizes of hosts.
	references int
	// unclaimedUntil is when inherited names that no service has asked for go.
	unclaimedUntil time.Time
}

type namespace struct {
	id      string
	uses    map[string]*use // by host
	waiting list.List       // of *use, oldest first
	warned  bool
}

func (ns *namespace) admitted() int { return len(ns.uses) - ns.waiting.Len() }

// use is one namespace's interest in a name.
type use struct {
	host     string
	services map[registry.Key]struct{}
	name     *name         // nil while it waits
	place    *list.Element // in waiting
}

// New returns a Resolver that knows no name.
func New(opts Options) *Resolver {
	c := newClient(opts.Servers)
	return &Resolver{
		opts:       opts,
		client:     c,
		resolve:    c.resolve,
		wake:       wait.NewSignal(),
		hosts:      map[registry.Key]map[string]struct{}{},
		namespaces: map[string]*namespace{},
		names:      map[string]*name{},
		queue:      newQueue(),
		changed:    map[registry.Key]struct{}{},
	}
}

// Track replaces the names that a service uses. They are valid, fully qualified
// and in lower case.
func (r *Resolver) Track(key registry.Key, hosts []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	previous := r.hosts[key]
	if len(previous) == 0 && len(hosts) == 0 {
		return
	}
	current := make(map[string]struct{}, len(hosts))
	for _, host := range hosts {
		current[host] = struct{}{}
	}
	ns := r.namespace(key.Namespace)
	for host := range previous {
		if _, kept := current[host]; !kept {
			u := ns.uses[host]
			delete(u.services, key)
			r.dropIfUnused(ns, u)
		}
	}
	r.admitWaiting(ns)
	for _, host := range hosts {
		r.use(ns, host).services[key] = struct{}{}
	}

	r.references += len(current) - len(previous)
	r.hosts[key] = current
	if len(current) == 0 {
		delete(r.hosts, key)
		delete(r.changed, key)
	}
	if len(ns.uses) == 0 {
		delete(r.namespaces, ns.id)
	}
	r.wake.Send()
}

// Lookup returns what is known of a name that a service in the namespace uses.
func (r *Resolver) Lookup(namespace, host string) Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	ns := r.namespaces[namespace]
	if ns == nil || ns.uses[host] == nil {
		return Result{State: Pending}
	}
	if n := ns.uses[host].name; n != nil {
		return n.result
	}
	return Result{State: OverLimit}
}

// Inherit copies the names of the Resolver that r replaces, which may still be
// running, with their addresses and their places. Call it before Track and Run.
func (r *Resolver) Inherit(old *Resolver) {
	old.mu.Lock()
	defer old.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, ns := range old.namespaces {
		for host, u := range ns.uses {
			if u.name == nil {
				continue
			}
			n := r.use(r.namespace(id), host).name
			if n == nil {
				continue // Its share is smaller than the old one's.
			}
			for i := range n.families {
				n.families[i].observed = u.name.families[i].observed
			}
			result := u.name.result
			if result.Expires != nil {
				result.Expires = ExpiryAt(result.Expires.Time()) // The old one goes on moving its own.
			}
			r.setResult(n, result)
		}
	}
	r.unclaimedUntil = time.Now().Add(keepUnclaimed)
}

// Stats returns the current figures.
func (r *Resolver) Stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	stats := r.stats
	stats.Names, stats.Queries = len(r.names), r.client.queries.Load()
	return stats
}

func (r *Resolver) namespace(id string) *namespace {
	ns := r.namespaces[id]
	if ns == nil {
		ns = &namespace{id: id, uses: map[string]*use{}}
		r.namespaces[id] = ns
	}
	return ns
}

func (r *Resolver) use(ns *namespace, host string) *use {
	if u := ns.uses[host]; u != nil {
		return u
	}
	u := &use{host: host, services: map[registry.Key]struct{}{}}
	if r.takePlace(ns) {
		r.admit(u)
	} else {
		r.reportWaiting(ns, host)
		u.place = ns.waiting.PushBack(u)
		r.stats.OverLimit++
	}
	ns.uses[host] = u
	return u
}

func (r *Resolver) takePlace(ns *namespace) bool {
	return ns.admitted() < maxPerNamespace && r.opts.Memory.TakeFor(ns.id, nameSize)
}

func (r *Resolver) reportWaiting(ns *namespace, host string) {
	switch {
	case ns.admitted() < maxPerNamespace:
		_ = r.opts.Memory.Refuse("the hostname %q of the namespace %q is not resolved until others go", host, ns.id)
	case !ns.warned:
		ns.warned = true
		r.warnf("Namespace %q registers more than %d distinct hostnames: %q and later ones are not resolved until others go",
			ns.id, maxPerNamespace, host)
	}
}

// shareFreedMemory admits the names that wait for what another namespace has given back.
func (r *Resolver) shareFreedMemory() {
	short := false
	if r.stats.OverLimit > 0 {
		for _, ns := range r.namespaces {
			r.admitWaiting(ns)
			short = short || ns.waiting.Len() > 0 && ns.admitted() < maxPerNamespace
		}
	}
	r.opts.Memory.SetLeavingOut(short)
}

func (r *Resolver) admit(u *use) {
	n := r.names[u.host]
	if n == nil {
		n = newName(u.host)
		r.names[u.host] = n
		r.stats.Unresolved++
		for i := range n.families {
			r.schedule(&n.families[i], time.Time{}) // ahead of every refresh
		}
	}
	u.name, n.uses[u] = n, struct{}{}
}

func (r *Resolver) admitWaiting(ns *namespace) {
	for ns.waiting.Len() > 0 && r.takePlace(ns) {
		u := ns.waiting.Remove(ns.waiting.Front()).(*use)
		r.stats.OverLimit--
		r.admit(u)
		r.markChanged(u)
	}
}

func (r *Resolver) dropIfUnused(ns *namespace, u *use) {
	if len(u.services) > 0 {
		return
	}
	delete(ns.uses, u.host)
	n := u.name
	if n == nil {
		ns.waiting.Remove(u.place)
		r.stats.OverLimit--
		return
	}
	r.opts.Memory.Charge(ns.id, -nameSize)
	delete(n.uses, u)
	if len(n.uses) > 0 {
		return
	}
	delete(r.names, n.host)
	if len(n.result.Addrs) == 0 {
		r.stats.Unresolved--
	}
	for i := range n.families {
		f := &n.families[i]
		r.queue.Delete(f)
		if f.cancel != nil {
			f.cancel()
		}
	}
}

func (r *Resolver) dropUnclaimed() {
	for id, ns := range r.namespaces {
		for _, u := range ns.uses {
			r.dropIfUnused(ns, u)
		}
		r.admitWaiting(ns)
		if len(ns.uses) == 0 {
			delete(r.namespaces, id)
		}
	}
}

func (r *Resolver) setResult(n *name, result Result) {
	if len(n.result.Addrs) == 0 {
		r.stats.Unresolved--
	}
	if len(result.Addrs) == 0 {
		r.stats.Unresolved++
	}
	n.result = result
	for u := range n.uses {
		r.markChanged(u)
	}
}

func (r *Resolver) markChanged(u *use) {
	for key := range u.services {
		r.changed[key] = struct{}{}
	}
}

func (r *Resolver) warnf(format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}
