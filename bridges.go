package nomad

import (
	"context"
	"net/netip"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/bridges"
	"github.com/corednsnomad/coredns-nomad/internal/catalog"
)

const bridgesRetry = time.Minute

func (c *cluster) setBridges(subnets []netip.Prefix) {
	c.store.SetBridges(catalog.Bridges{Node: c.settings.localNode.ID, Subnets: subnets})
}

// readBridges is for before the first answer. watchBridges reports a failure.
func (c *cluster) readBridges() {
	if c.settings.localNode.ID == "" {
		return
	}
	if subnets, err := bridges.Subnets(); err == nil {
		c.setBridges(subnets)
	}
}

// watchBridges keeps the store told of the local node's container bridges.
func (c *cluster) watchBridges(ctx context.Context) {
	if c.settings.localNode.ID == "" {
		return
	}
	for warned := false; ctx.Err() == nil; warned = true {
		err := bridges.Watch(ctx, c.setBridges)
		if err == nil {
			return
		}
		if !warned {
			clusterLog(c.settings.Name).Warningf("Cannot follow this node's container bridges, so other nodes' bridge addresses may be served: %v", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(bridgesRetry):
		}
	}
}
