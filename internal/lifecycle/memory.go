package lifecycle

import (
	"slices"
	"sync"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// buildMemory comes first, so that the other features may use shareOf.
func buildMemory(*Generation) error {
	limit, err := memory.ProcessLimit()
	limit.LimitRuntime()
	return err
}

// shareOf returns a part's bytes, for the whole process.
func shareOf(part memory.Part) int {
	limit, _ := memory.ProcessLimit()
	return limit.Share(part)
}

var transferMemory = sync.OnceValue(func() *memory.Account { return memory.Open(memory.Transfers, shareOf(memory.Transfers), Log) })

// clusterShare returns a cluster's piece of a part that all clusters have. A home cluster counts twice.
func (g *Generation) clusterShare(spec clusterSpec, part memory.Part) int {
	var distinct []clusterSpec
	own, all := 1, 0
	for _, b := range g.blocks {
		for i := range b.Clusters {
			other, weight := clusterSpecOf(b.Config, i), 1
			if i == view.HomeIndex {
				weight = 2
			}
			if !slices.ContainsFunc(distinct, other.Equal) {
				distinct, all = append(distinct, other), all+weight
			}
			if other.Equal(spec) {
				own = weight
			}
		}
	}
	return shareOf(part) / all * own
}

// clusterMemory has an account for each part that every cluster has.
type clusterMemory map[memory.Part]*memory.Account

func (g *Generation) openClusterMemory(spec clusterSpec) clusterMemory {
	accounts := clusterMemory{}
	for _, part := range []memory.Part{memory.Health, memory.Records, memory.Replies, memory.DerivedSets, memory.StatusPage, memory.Hostnames} {
		accounts[part] = memory.Open(part, g.clusterShare(spec, part), ClusterLog(spec.Name))
	}
	return accounts
}

func (m clusterMemory) close() {
	for _, account := range m {
		account.Close()
	}
}
