package lifecycle

import (
	"errors"
	"net/netip"
	"reflect"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/metrics"
	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/internal/virtual"
)

// routers have one key, as the node has one table.
var routers = exclusive[struct{}, *virtual.Router]{release: func(*virtual.Router) {
	// A process that is ending leaves the rules for the next one to take over.
	if len(process.running) > 0 {
		virtual.RemoveRules(Log)
	}
}}

// routerSpec is all that decides the node's rules.
type routerSpec struct {
	addresses netip.Prefix
	localNode config.LocalNode
	clusters  []config.Cluster
	reading   []view.ClusterOptions
	locality  *view.Locality
}

func routerSpecOf(stanza *config.Config) routerSpec {
	return routerSpec{stanza.Virtual, stanza.LocalNode, stanza.Clusters, stanza.PerCluster, stanza.Localities[""]}
}

func (s routerSpec) Equal(other routerSpec) bool { return reflect.DeepEqual(s, other) }

func routersConflict(a, b *config.Config) error {
	if a.Virtual.IsValid() && b.Virtual.IsValid() && !routerSpecOf(a).Equal(routerSpecOf(b)) {
		return errors.New("another block has virtual with other settings: expected the same range, local_node, clusters and default_locality")
	}
	return nil
}

// buildRouter makes the one router that the blocks with the option virtual share.
// Without any, it removes the rules that an earlier process may have left.
func buildRouter(g *Generation) error {
	first := slices.IndexFunc(g.blocks, func(b *Block) bool { return b.Virtual.IsValid() })
	if first < 0 {
		g.parts = append(g.parts, part{start: removeUnwantedRules, stop: func() {}})
		return nil
	}
	b := g.blocks[first]
	account := memory.Open(memory.Virtual, shareOf(memory.Virtual), Log)
	g.parts = append(g.parts, part{start: func() {}, stop: account.Close})
	router, err := virtual.New(virtual.Options{
		Range:        b.Virtual,
		Node:         b.LocalNode.ID,
		Memory:       account,
		HoldersFile:  holdersFile(b),
		Live:         b.Live,
		ObserveWrite: metrics.ObserveVirtualWrite,
		Log:          Log,
	})
	if err != nil {
		return err
	}
	for _, b := range g.blocks {
		b.Live.SetVirtual(router)
		b.Status.Router = router
	}
	routers.add(g, struct{}{}, router)
	g.readiness = append(g.readiness, router.Ready)
	return nil
}

// holdersFile lies beside the state file. The blocks that have one come first.
func holdersFile(b *Block) string {
	if b.StateFile == "" {
		return ""
	}
	return b.StateFile + ".virtual"
}

func removeUnwantedRules() {
	if len(routers.queues) == 0 {
		virtual.RemoveRules(Log)
	}
}
