package lifecycle

import (
	"reflect"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/state"
)

// clusterSpec is all that shapes a cluster's record set. Blocks that agree on it share one.
type clusterSpec struct {
	config.Cluster
	localNode config.LocalNode
	// ownZones tells which hostnames are ours.
	ownZones []string
	// One group of peers feeds all of a stanza's clusters, so a reload keeps them all or none.
	peers         config.Peers
	peersClusters []config.Cluster
}

func clusterSpecOf(stanza *config.Config, index int) clusterSpec {
	spec := clusterSpec{Cluster: stanza.Clusters[index], localNode: stanza.LocalNode, ownZones: stanza.Zones.Names()}
	if stanza.Peers.IsSet() {
		spec.peers, spec.peersClusters = stanza.Peers, stanza.Clusters
	}
	return spec
}

func (s clusterSpec) Equal(other clusterSpec) bool { return reflect.DeepEqual(s, other) }

// stored returns how the state file knows the cluster.
func (s clusterSpec) stored() state.Cluster {
	return state.Cluster{Name: s.Name, Origin: state.NewOrigin(s.Connection, s.Selection)}
}

func buildClusters(g *Generation) error {
	g.parts = append(g.parts, part{start: g.adjustClusters, stop: func() {
		if len(process.running) > 0 { // After a reload that failed, the old settings hold again.
			process.running[len(process.running)-1].adjustClusters()
		}
	}})
	files := state.Files{}
	for _, b := range g.blocks {
		for i := range b.Clusters {
			c, err := g.findOrBuild(b, clusterSpecOf(b.Config, i), files)
			if err != nil {
				return err
			}
			g.use(&c.shared)
			b.clusters = append(b.clusters, c)
		}
	}
	for _, file := range files {
		process.serials.Resume(file.Serial)
	}
	return nil
}

// adjustClusters sets what may change while a cluster runs. The job reloads whenever the
// node's resolvers change, and a new cluster would hold the records a second time.
func (g *Generation) adjustClusters() {
	for _, b := range g.blocks {
		for _, c := range b.clusters {
			c.hostnames.SetServers(b.Resolvers)
			for part, account := range c.memory {
				account.SetLimit(g.clusterShare(c.spec, part))
			}
		}
	}
}

// findOrBuild returns a running cluster with this spec, or builds one with the best data
// there is: that of a running cluster of the same origin, else the state file's.
func (g *Generation) findOrBuild(b *Block, spec clusterSpec, files state.Files) (*cluster, error) {
	hasOtherResolvers := func(c *cluster) bool {
		return slices.ContainsFunc(g.blocks, func(other *Block) bool {
			return slices.Contains(other.clusters, c) && !slices.Equal(other.Resolvers, b.Resolvers)
		})
	}
	if same := findCluster(func(_ *Block, c *cluster) bool { return c.spec.Equal(spec) && !hasOtherResolvers(c) }); same != nil {
		return same, nil
	}
	wanted := spec.stored()
	predecessor := findCluster(func(holder *Block, c *cluster) bool {
		// Only the same block may hand data to another token.
		entitled := holder.identity() == b.identity() || c.spec.Connection.Equal(spec.Connection)
		return entitled && c.spec.Name == wanted.Name && c.spec.stored().Origin.Same(wanted.Origin) && c.store.Snapshot().Status.Loaded
	})
	from, accounts := seed{predecessor: predecessor}, g.openClusterMemory(spec)
	if predecessor == nil {
		from.dump = files.Restore(b.StateFile, wanted, shareOf(memory.Records), accounts[memory.Records], ClusterLog(spec.Name))
	}
	c, err := newCluster(spec, from, accounts)
	if err != nil {
		accounts.close()
	}
	return c, err
}

// findCluster returns the newest running cluster that fits, or nil.
func findCluster(fits func(*Block, *cluster) bool) *cluster {
	for _, g := range slices.Backward(process.running) {
		for _, b := range g.blocks {
			for _, c := range b.clusters {
				if fits(b, c) {
					return c
				}
			}
		}
	}
	return nil
}
