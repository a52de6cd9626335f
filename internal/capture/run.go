package capture

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// leaseTime is how long a dead server keeps the node from its resolvers, and so how long its successor has to start.
	leaseTime     = 10 * time.Second
	renewInterval = 2 * time.Second
	// retryInterval is short since Run begins before the server listens.
	retryInterval = 50 * time.Millisecond
)

// Run renews the lease while the server answers. When ctx ends it leaves the lease as it is.
func (c *Capturer) Run(ctx context.Context) {
	defer c.kernel.close()
	renewed, lapsed := time.Now(), false
	for pause := time.Duration(0); wait.Sleep(ctx, pause); {
		switch err := c.renew(ctx); {
		case err == nil:
			renewed, lapsed, pause = time.Now(), false, renewInterval
		case time.Since(renewed) < leaseTime || ctx.Err() != nil:
			pause = retryInterval
		case !lapsed:
			lapsed, pause = true, renewInterval
			c.state.Store(Off)
			c.options.Log.Errorf("Not capturing, so tasks ask %s directly and get no Nomad name: %v", c.captured, err)
		}
	}
}

func (c *Capturer) ownRules() rules {
	return rules{target: c.server, route: toServer, allow: c.options.Allow, blocked: c.blockedIngresses()}
}

func (c *Capturer) renew(ctx context.Context) error {
	if nodeAddresses.Load() != nil {
		nodeAddresses.Store(new(OwnAddresses()))
	}
	if _, err := c.probe(ctx, c.server, time.Second); err != nil {
		return fmt.Errorf("this server does not answer at %s: %w. To fix: let the node's firewall pass its traffic to itself", c.server, err)
	}
	if c.written = c.written && c.kernel.intact(); c.written {
		c.checkFirewall(ctx)
	}
	var err error
	if !c.written {
		err = c.kernel.write(c.ownRules())
	}
	if err == nil {
		err = c.kernel.lease(c.captured, leaseTime)
	}
	if c.written = err == nil; err != nil {
		return fmt.Errorf("writing the nftables table %q: %w. To fix: remove that cause, or turn capture off", tableName, err)
	}
	state := Active
	if len(c.blocked) > 0 {
		state = Blocked
	}
	former := c.state.Swap(state)
	if former == Off {
		c.kernel.flushCaches()
	}
	if former != state && state == Active {
		c.options.Log.Infof("Capturing the queries for %s. If this server stops, they go there again within %s", c.captured, leaseTime)
	}
	return nil
}

// HandOver follows Run in a process that ends. For one more lease the queries go to a peer, or are
// dropped if none answers. The node's resolvers would deny our names, and a closed port fail them all.
// If no server will follow, it lets go at once.
func (c *Capturer) HandOver() {
	if c.Status().State == Off {
		return
	}
	defer c.kernel.close()
	ctx, cancel := context.WithTimeout(context.Background(), successorTimeout)
	defer cancel()
	if c.options.EndsForGood(ctx) && c.kernel.remove() == nil {
		c.options.Log.Infof("No server will follow this one, so queries go to %s again", c.captured)
		return
	}
	last := c.ownRules()
	last.route = toNobody
	if peer := c.findStandIn(); peer.IsValid() {
		last.route, last.target = toPeer, peer
	}
	err := c.kernel.write(last)
	if err == nil {
		err = c.kernel.lease(c.captured, leaseTime)
	}
	switch {
	case err != nil:
		c.options.Log.Warningf("Cannot hand the captured queries over, so they get no answer for up to %s: %v", leaseTime, err)
	case last.route == toPeer:
		c.options.Log.Infof("Captured queries go to the peer at %s until a server starts here, and after %s to %s", last.target, leaseTime, c.captured)
	default:
		c.options.Log.Infof("Captured queries wait until a server starts here, and after %s go to %s", leaseTime, c.captured)
	}
}

// Nomad gives a task five seconds to stop. standInTimeout is for each peer.
const successorTimeout, standInTimeout = 3 * time.Second, 500 * time.Millisecond

// findStandIn returns a peer that answers this node and has the same resolvers, if there is one.
func (c *Capturer) findStandIn() netip.AddrPort {
	// A packet from loopback cannot leave the node.
	if slices.ContainsFunc(c.captured, netip.Addr.IsLoopback) {
		return netip.AddrPort{}
	}
	for _, ip := range c.options.Peers() {
		peer := netip.AddrPortFrom(ip, c.server.Port())
		if theirs, err := c.probe(context.Background(), peer, standInTimeout); ip.Is4() && err == nil && slices.Equal(theirs, c.options.Resolvers) {
			return peer
		}
	}
	return netip.AddrPort{}
}
