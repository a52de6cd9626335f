// Package peers lets the peers of one deployment share what a few of them, the hubs,
// read from Nomad, and the verdicts that each reaches on its own node's checks.
//
// A peer either follows a hub or watches Nomad, and Run goes from one to the other.
// Nobody is elected: each peer decides for itself, from its rank among the registered
// peers and the hubs that it knows of. docs/internals/peers.md has the whole story.
package peers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Options configure a Group.
type Options struct {
	// Service is what the peers register as, in the home cluster.
	Service registry.Key
	// Job, if it is set, is the only job whose registrations of Service count. Any other could register it too.
	Job string
	// Hubs is how many there should be, or 0 to go by the number of peers.
	Hubs int
	// Listener has the address that this peer is registered at. It is nil for a peer
	// that serves no other. Run closes it.
	Listener net.Listener
	// Node is the ID of the node that this peer runs on, if it knows.
	Node string
	// Clusters starts with the home cluster.
	Clusters []Cluster

	Secrets secret.Options
	// Choose reads from Nomad up to so many registrations of a service, the same for every peer.
	Choose func(ctx context.Context, key registry.Key, most int) ([]registry.Registration, error)
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	// Interner lets the registrations from the feed share their text.
	Interner *registry.Interner
	// Memory is the peers' share. The group raises its limit by what the records leave of theirs.
	Memory *memory.Account
	Log    registry.Logger
}

// Cluster is one record set that the group keeps current.
type Cluster struct {
	Name, Region string
	Selection    registry.Selection
	// Seed is what was known before. It is already published, and may be empty.
	Seed registry.Dump
	// OnUpdate is called from one goroutine at a time.
	OnUpdate func(registry.Update)
	// Watch returns the source that reads Nomad, going on from what is published.
	Watch func(seed registry.Dump) registry.Source
	// LeaderIndex asks Nomad's leader for the index of its services, by way of a service that we may read.
	LeaderIndex func(ctx context.Context, readable registry.Key) (uint64, error)
	// Checker is nil if checks are not polled.
	Checker registry.Checker
	// Missing may be nil.
	Missing MissingList
	// Records is the share that the record set must fit. Only its limit is read.
	Records *memory.Account
}

// Group is this peer's part among the others.
type Group struct {
	options Options
	// self and selection are how the peer introduces itself.
	self      *wire.Peer
	selection string
	clusters  []*cluster
	secrets   *secret.Keeper
	directory *directory
	faults    *faultLog
	election  election
	share     int

	// hub is set while the peer watches Nomad.
	hub atomic.Pointer[hub]
	// knownHubs is the latest roster, which may be out of date.
	knownHubs atomic.Pointer[[]*wire.Hub]
	status    atomic.Pointer[Status]
}

// New returns a group that does nothing until Run.
func New(options Options) *Group {
	g := &Group{
		options:   options,
		self:      &wire.Peer{Release: ownRelease()},
		selection: selectionDigest(options),
		secrets:   secret.NewKeeper(options.Secrets),
		faults:    newFaultLog(options.Log),
		share:     options.Memory.Limit(),
	}
	if options.Listener != nil {
		g.self.Address = options.Listener.Addr().String()
	}
	if options.Clusters[0].Checker != nil {
		g.self.Node = options.Node
	}
	g.directory = newDirectory(g.self.GetAddress(), options)
	for _, settings := range options.Clusters {
		g.clusters = append(g.clusters, newCluster(settings))
	}
	g.options.Clusters = nil // Or their seeds would stay in memory.
	g.home().applied = g.directory.update
	g.directory.update(g.home().replica)
	g.knownHubs.Store(&[]*wire.Hub{})
	g.setStatus(Status{Role: Searching})
	return g
}

// selectionDigest is the same for two peers if one's record sets and verdicts can stand for the other's.
func selectionDigest(options Options) string {
	var clusters []string
	for i, c := range options.Clusters {
		region := c.Region
		if i == 0 {
			region = "" // The peers found each other in it, whether or not they name it.
		}
		clusters = append(clusters, fmt.Sprintf("%q %q %q %q %t %t",
			c.Name, region, c.Selection.Namespaces, c.Selection.Filter, c.Selection.Nodes, c.Checker != nil))
	}
	slices.Sort(clusters)
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", options.Service, clusters)))
}

// Run keeps the clusters current until ctx ends.
func (g *Group) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { g.secrets.Run(ctx) })
	loops.Go(func() { g.directory.keepSampled(ctx) })
	if g.options.Listener != nil {
		loops.Go(func() { g.serve(ctx) })
	}
	for ctx.Err() == nil {
		g.follow(ctx)
		if ctx.Err() == nil {
			g.runAsHub(ctx)
		}
	}
	for _, c := range g.clusters {
		c.cancelStale()
	}
}

func (g *Group) home() *cluster { return g.clusters[0] }

// cluster returns nil for a name that is none of ours.
func (g *Group) cluster(name string) *cluster {
	for _, c := range g.clusters {
		if c.Name == name {
			return c
		}
	}
	return nil
}

func (g *Group) hello() *wire.Hello {
	return &wire.Hello{Version: wire.Version, Selection: g.selection, Peer: g.self, TakesBatches: true}
}

func (g *Group) eachChecker(visit func(c *cluster)) {
	for _, c := range g.clusters {
		if c.Checker != nil {
			visit(c)
		}
	}
}
