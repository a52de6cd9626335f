package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/coredns/coredns/core/dnsserver"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/state"
	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/internal/xfr"
)

// Block is one stanza, in its server block.
type Block struct {
	*config.Config
	// Server and Keys describe the server block. Its other plugins are known from start-up on.
	Server *dnsserver.Config
	Keys   []string
	// Root is the server block of ".", for short_names and capture, once the plugins are chained.
	Root *dnsserver.Config
	// Readers returns the caller's own loops, once Live and Primary are there.
	Readers func() []Loop
	// Siblings returns all server blocks of the Corefile, from start-up on.
	Siblings func() []*dnsserver.Config

	// The rest is set at start-up, before the first query.
	Live    *view.Live
	Primary *xfr.Primary
	Status  status.Source
	// Clients is nil unless some block has short_names.
	Clients Clients
	// clusters matches Config.Clusters.
	clusters []*cluster
}

// AwaitData returns when the home cluster has data, or at the startup_timeout. No other cluster may delay a start.
func (b *Block) AwaitData(ctx context.Context, began time.Time) {
	select {
	case <-b.home().settled:
	case <-time.After(time.Until(began.Add(b.StartupTimeout))):
	case <-ctx.Done():
	}
}

func (b *Block) home() *cluster { return b.clusters[view.HomeIndex] }

// identity is the same for the same server block after a reload.
func (b *Block) identity() string {
	return fmt.Sprint(b.Keys, b.Server.ListenHosts, b.Server.ViewName)
}

func buildViews(g *Generation) error {
	for _, b := range g.blocks {
		var stores []*catalog.Store
		for _, c := range b.clusters {
			c.store.KeepDeparted(b.TTL)
			stores = append(stores, c.store)
		}
		b.Live = view.NewLive(&b.Options, stores)
		b.Primary = &xfr.Primary{Options: &b.Options, Live: b.Live, Serials: &process.serials, ListenHosts: b.Server.ListenHosts, Memory: transferMemory()}
		g.run(b.Readers()...)
		g.readiness = append(g.readiness, func() bool { return b.Live.Current().Home().Status.Loaded })
	}
	return nil
}

// nestZones finds the zones that are parts of the other stanza's.
// With another Nomad behind it, service.eu.example.com is no part of example.com.
func nestZones(a, b *config.Config) {
	if homeNomad(a).Same(homeNomad(b)) {
		a.NestIn(b.Zones)
		b.NestIn(a.Zones)
	}
}

// homeNomad leaves out the token and the selection, in which a tenant's block differs from the rest.
func homeNomad(stanza *config.Config) state.Origin {
	return state.NewOrigin(stanza.Clusters[view.HomeIndex].Connection, registry.Selection{})
}
