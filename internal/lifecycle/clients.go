package lifecycle

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/allocs"
	"github.com/corednsnomad/coredns-nomad/internal/config"
)

// Clients tells who holds an address on this node, as allocs.Tracker does.
type Clients interface {
	Known(netip.Addr) allocs.Client
	Identify(context.Context, netip.Addr) allocs.Client
}

// buildClients gives all blocks one tracker of this node's tasks, if any has short_names.
func buildClients(g *Generation) error {
	i := slices.IndexFunc(g.blocks, func(b *Block) bool { return b.ShortNames })
	if i < 0 {
		return nil
	}
	if slices.ContainsFunc(g.blocks, func(b *Block) bool { return b.ShortNames && b.Root == nil && len(b.Capture) == 0 }) {
		return errors.New(`short_names needs a server block for "." that has this stanza or ` + config.RootDirective)
	}
	options := allocs.Options{Nomad: g.blocks[i].home().client, Log: Log}
	if stateFile := g.blocks[i].StateFile; stateFile != "" {
		options.File = stateFile + ".allocs"
	}
	tracker, err := allocs.New(options)
	if err != nil {
		return err
	}
	if old := process.newest.Load(); old != nil && old.clients != nil {
		tracker.Inherit(old.clients)
	}
	g.clients = tracker
	for _, b := range g.blocks {
		b.Clients = tracker
	}
	running := &shared{closers: []func(){tracker.Close}}
	running.add(tracker.Run)
	g.use(running)
	return nil
}
