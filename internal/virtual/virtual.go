// Package virtual gives each service, and each of its tags, an IPv4 address of its own,
// and has the node's kernel send any port of that address to an instance.
package virtual

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// Options configures a Router.
type Options struct {
	Range netip.Prefix
	// Node is the ID of this node.
	Node string
	Live *view.Live
	// Memory bounds the rules, in this process and in the kernel.
	Memory *memory.Account
	// HoldersFile, if set, keeps the addresses with their names across a reboot.
	HoldersFile string
	// ObserveWrite receives each write that was tried.
	ObserveWrite func(kind WriteKind, took time.Duration, err error)
	Log          registry.Logger
}

// WriteKind says how much of the table was written. The values are metric labels.
type WriteKind string

// The kinds of write.
const (
	Difference WriteKind = "difference"
	Whole      WriteKind = "whole"
)

// Router keeps the kernel's rules current, and says which address leads to a service.
type Router struct {
	options Options
	kernel  kernel
	// answers follows the kernel: an address is in it only once its rule is in place.
	answers atomic.Pointer[answers]
	// failure is why the rules do not follow the view, while they do not.
	failure atomic.Pointer[error]
	inForce atomic.Bool
	unread  atomic.Int64
}

// Check returns why this node cannot have virtual addresses in the range, if it cannot. It changes no rule.
func Check(prefix netip.Prefix) error {
	_, err := openKernel(prefix)
	return err
}

// New fails as Check does, and changes no rule. The Router answers at once from those
// that an earlier one left, so that a restart goes unnoticed.
func New(options Options) (*Router, error) {
	k, err := openKernel(options.Range)
	if err != nil {
		return nil, err
	}
	return newRouter(options, k), nil
}

func newRouter(options Options, k kernel) *Router {
	r := &Router{options: options, kernel: k}
	_, _, _ = r.inherit() // Run reads them again, and reports a failure.
	k.close()
	return r
}

// inherit reads the kernel's rules, and answers from them if they are in force.
func (r *Router) inherit() (inherited rules, live bool, err error) {
	inherited, live, err = r.kernel.read(r.options.Memory.Limit())
	given := newAnswers()
	if live {
		given = inheritedAnswers(r.options.Range, inherited)
		inherited = given.rules.clone()
	}
	r.answers.Store(given)
	r.inForce.Store(live)
	return inherited, live, err
}

func (r *Router) planner() planner {
	return planner{prefix: r.options.Range, node: r.options.Node, isBroadcast: r.kernel.isBroadcast, locate: func(registered target) target { return registered }}
}

// Ready reports whether the kernel has taken the rules.
func (r *Router) Ready() bool { return r.inForce.Load() }

// Stats is a Router's state in numbers.
type Stats struct {
	// Services counts the services in each State.
	Services [states]int
	// Unread counts the instances on this node whose port mapping has not been read.
	Unread int
	// Failing is set while the rules cannot be written.
	Failing bool
}

// Stats may be called at any time.
func (r *Router) Stats() Stats {
	return Stats{Services: r.answers.Load().countServices(), Unread: int(r.unread.Load()), Failing: r.failure.Load() != nil}
}
