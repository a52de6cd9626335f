package nomad

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/metrics"
	"github.com/corednsnomad/coredns-nomad/internal/virtual"
)

// checkSameRules refuses two stanzas that want different things of the node's one table.
func checkSameRules(a, b *config.Config) error {
	shape := func(c *config.Config) config.Config {
		return config.Config{
			Virtual: c.Virtual, LocalNode: c.LocalNode, Clusters: c.Clusters,
			Localities: map[string]*config.Locality{"": c.Localities[""]},
		}
	}
	if a.Virtual.IsValid() && b.Virtual.IsValid() && !reflect.DeepEqual(shape(a), shape(b)) {
		return errors.New("another block has virtual with other settings: expected the same range, local_node, clusters and default_locality")
	}
	return nil
}

// startRouter starts the one router that the stanzas with the option virtual share.
// Without any, it removes the rules that an earlier process may have left.
func (g *generation) startRouter(start func(worker func(context.Context))) error {
	first := slices.IndexFunc(g.stanzas, func(s *stanza) bool { return s.Virtual.IsValid() })
	if first < 0 {
		removeUnwantedRules()
		return nil
	}
	s := g.stanzas[first]
	router, err := virtual.New(virtual.Options{
		Range:        s.Virtual,
		Node:         s.LocalNode.ID,
		Networks:     s.clusters[config.HomeIndex].client,
		Live:         s.live,
		ObserveWrite: metrics.ObserveVirtualWrite,
		Log:          log,
	})
	if err != nil {
		return err
	}
	g.router = router
	for _, s := range g.stanzas {
		s.live.SetVirtual(router)
	}
	start(router.Run)
	return nil
}

// removeUnwantedRules leaves the rules to a process that is ending, for the next one to take over.
func removeUnwantedRules() {
	wanted := slices.ContainsFunc(process.running, func(g *generation) bool { return g.router != nil })
	if len(process.running) > 0 && !wanted {
		virtual.RemoveRules(log)
	}
}
