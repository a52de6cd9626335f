// Package allocs tells which allocation on this node a packet's source address belongs to.
//
// It asks the kernel and no container runtime: an address is at the far end of one of the
// node's links, in a network namespace whose processes have their allocation's folder.
package allocs

import (
	"context"
	"net/netip"
	"sync/atomic"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// Kind is what sort of client an address stands for.
type Kind uint8

// The kinds of client.
const (
	// Unknown is a client on this node that may be any task.
	Unknown Kind = iota
	// Task is an allocation with a network of its own.
	Task
	// Node is the node itself, and all tasks on its network.
	Node
	// Container is one on this node that is not Nomad's.
	Container
	// Remote is another machine.
	Remote
)

// Client is the holder of an address. Only a Task has an Owner.
type Client struct {
	Kind Kind
	registry.Owner
}

// Nomad reads whose an allocation is.
type Nomad interface {
	Owner(ctx context.Context, alloc string) (registry.Owner, error)
}

// Options configures a Tracker.
type Options struct {
	Nomad Nomad
	// File, if any, keeps what Nomad has said for a restart while its servers are down.
	File string
	Log  registry.Logger
}

// Tracker follows who holds which address.
type Tracker struct {
	kernel kernel
	owners *owners
	log    registry.Logger

	// clients is nil from the moment that a change of the node's links is taken from the
	// kernel until it has been looked into. Known relies on that.
	clients atomic.Pointer[clients]
	// next is the survey that starts next.
	next atomic.Pointer[survey]
	wake wait.Signal

	// The rest belongs to Run.
	neighbors map[link]*neighbor
	failing   bool
}

// clients lacks the Remote ones. It is never modified.
type clients map[netip.Addr]Client

// survey is one look at the node. Its result is nil if that failed.
type survey struct {
	done   chan struct{}
	result clients
}

// New starts to listen for changes, so Close must follow.
func New(options Options) (*Tracker, error) {
	k, err := openKernel()
	if err != nil {
		return nil, err
	}
	return newTracker(options, k), nil
}

func newTracker(options Options, k kernel) *Tracker {
	t := &Tracker{kernel: k, log: options.Log, wake: wait.NewSignal()}
	t.owners = newOwners(options, t.wake.Send)
	t.next.Store(&survey{done: make(chan struct{})})
	return t
}

// Inherit takes what Nomad has told a Tracker that may still run.
func (t *Tracker) Inherit(predecessor *Tracker) { t.owners.inherit(predecessor.owners) }

// Close follows Run. Afterwards every client is Unknown.
func (t *Tracker) Close() { t.kernel.close() }

// Known returns a Task or the Node if that is certain at once, and otherwise Unknown.
// It takes no lock.
//
// An address passes to another task only through a new link, which the kernel announces
// before that task can send a packet. So what was found still holds if nothing is announced.
func (t *Tracker) Known(ip netip.Addr) Client {
	if t.kernel.changed() {
		return Client{}
	}
	if all := t.clients.Load(); all != nil {
		if client := (*all)[ip]; client.Kind == Task || client.Kind == Node {
			return client
		}
	}
	return Client{}
}

// Identify looks at the node anew, and again until the client is no longer Unknown or ctx ends.
// The client's process exists by now, so the first look finds it, but Nomad may have to be asked.
func (t *Tracker) Identify(ctx context.Context, ip netip.Addr) Client {
	for {
		next := t.next.Load()
		t.wake.Send()
		select {
		case <-next.done:
		case <-ctx.Done():
			return Client{}
		}
		switch client, found := next.result[ip]; {
		case client.Kind != Unknown:
			return client
		case !found && next.result != nil:
			return Client{Kind: Remote}
		}
	}
}
