package lifecycle

import (
	"fmt"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/state"
)

// savers are by path.
var savers exclusive[string, *state.Saver]

// stateFilesConflict keeps a block from starting with records that its own token may not read.
func stateFilesConflict(a, b *config.Config) error {
	sameAccess := func(a, b config.Cluster) bool { return a.Connection.Equal(b.Connection) }
	if a.StateFile != "" && a.StateFile == b.StateFile && !slices.EqualFunc(a.Clusters, b.Clusters, sameAccess) {
		return fmt.Errorf("another block that reaches Nomad differently has the state file %q: expected a file for each", a.StateFile)
	}
	return nil
}

func buildSavers(g *Generation) error {
	byPath := map[string]*state.Saver{}
	for _, b := range g.blocks {
		if b.StateFile == "" {
			continue
		}
		saver := byPath[b.StateFile]
		if saver == nil {
			saver = &state.Saver{Path: b.StateFile, Serial: process.serials.Last, Log: Log}
			byPath[b.StateFile] = saver
			savers.add(g, b.StateFile, saver)
		}
		for _, c := range b.clusters {
			if !slices.Contains(saver.Stores, c.store) {
				saver.Stores, saver.Clusters = append(saver.Stores, c.store), append(saver.Clusters, c.spec.stored())
			}
		}
	}
	return nil
}
