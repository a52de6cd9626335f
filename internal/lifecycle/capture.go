package lifecycle

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"github.com/corednsnomad/coredns-nomad/internal/capture"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/reply"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// capturers have one key, as the node has one table.
var capturers = exclusive[struct{}, *capture.Capturer]{inherit: (*capture.Capturer).Inherit, release: func(last *capture.Capturer) {
	if len(process.running) == 0 {
		last.HandOver()
	} else {
		capture.RemoveRules(Log)
	}
}}

func capturersConflict(a, b *config.Config) error {
	if len(a.Capture) > 0 && len(b.Capture) > 0 {
		return errors.New("another block has capture: expected it once, since a node has one set of rules")
	}
	return nil
}

// buildCapturer ends an earlier process's lease if no block captures, since our own queries would come back to us.
func buildCapturer(g *Generation) error {
	i := slices.IndexFunc(g.blocks, func(b *Block) bool { return len(b.Capture) > 0 })
	if i < 0 {
		g.parts = append(g.parts, part{stop: func() {}, start: func() {
			if len(capturers.queues) == 0 {
				capture.RemoveRules(Log)
			}
		}})
		return nil
	}
	b := g.blocks[i]
	if b.Root == nil {
		return errors.New(`capture needs a server block for "." that has forward, and this stanza or ` + config.RootDirective)
	}
	port, err := strconv.ParseUint(b.Root.Port, 10, 16)
	if err != nil {
		return err
	}
	options := capture.Options{Resolvers: b.Capture, Allow: b.Allow, Peers: b.nearPeers, EndsForGood: b.endsForGood, Log: Log}
	for _, ip := range reply.ListenAddresses(b.Root.ListenHosts) {
		options.Listeners = append(options.Listeners, netip.AddrPortFrom(ip, uint16(port)))
	}
	capturer, err := capture.New(options)
	if err != nil {
		return err
	}
	current := capturers.add(g, struct{}{}, capturer)
	for _, b := range g.blocks {
		b.Status.Capturer = current
	}
	g.readiness = append(g.readiness, func() bool { return current().Status().State == capture.Active })
	return nil
}

// endsForGood asks Nomad about the allocation in which this process runs, if any.
func (b *Block) endsForGood(ctx context.Context) bool {
	ends, _ := b.home().client.EndsForGood(ctx, os.Getenv("NOMAD_ALLOC_ID"))
	return ends
}

// PeersKey returns the service of the block's peers, in lower case.
func (b *Block) PeersKey() registry.Key {
	return registry.Key{Namespace: names.Fold(b.Peers.Service.Namespace), Service: names.Fold(b.Peers.Service.Service)}
}

// nearPeers picks three other nodes at random, from this node's datacenter as far as that has them.
func (b *Block) nearPeers() []netip.Addr {
	if !b.Peers.IsSet() {
		return nil
	}
	key, ownDatacenter := b.PeersKey(), ""
	byDatacenter := map[string][]netip.Addr{}
	for _, instance := range b.Live.Current().List(view.HomeIndex, names.Selector{Namespace: key.Namespace, Service: key.Service}).Instances {
		if instance.Registration.Node == b.LocalNode.ID || instance.IP == b.Peers.Listen.Addr() {
			ownDatacenter = instance.Datacenter()
		} else if instance.IP.Is4() && (b.Peers.Job == "" || instance.Registration.Job == b.Peers.Job) {
			byDatacenter[instance.Datacenter()] = append(byDatacenter[instance.Datacenter()], instance.IP)
		}
	}
	var near, far []netip.Addr
	for datacenter, peers := range byDatacenter {
		rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
		if datacenter == ownDatacenter {
			near = peers
		} else {
			far = append(far, peers[0])
		}
	}
	near = append(near, far...)
	return near[:min(len(near), 3)]
}
