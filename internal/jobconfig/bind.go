package jobconfig

import (
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// stopTime is longer than Nomad gives a task to stop.
const stopTime = 6 * time.Second

// applyBind leaves out the addresses that another program has. It looks only once, since later
// they are this process's own, and a resolver that restarts must find its address free.
func (d *defaults) applyBind(v *Variables) (err error) {
	if d.bind == nil {
		d.bind, err = d.findBind(v)
	}
	v.Bind = d.bind
	return err
}

// findBind returns the free ones even with an error, for the last resort.
func (d *defaults) findBind(v *Variables) (free []string, err error) {
	d.awaitPredecessor(v.listenersOn(append([]string{v.BindIfFree}, v.Bind...)...))
	for _, own := range v.listenersOn(v.BindIfFree) {
		if d.inUse(own) || d.wasUpstream(v, own) {
			d.notef("Not listening on %s, which is another resolver's", own)
		} else {
			free = append(free, v.BindIfFree)
		}
	}
	for _, bound := range v.Bind {
		if slices.ContainsFunc(v.listenersOn(bound), d.inUse) {
			err = fmt.Errorf("another program listens on port %d of %s: expected a free address. To fix: change the variable bind or port", v.Port, bound)
		} else {
			free = append(free, bound)
		}
	}
	return free, err
}

// awaitPredecessor is for a job that was stopped and run again at once, where Nomad does not wait.
func (d *defaults) awaitPredecessor(addresses []netip.AddrPort) {
	mayHave := func(address netip.AddrPort) bool {
		if !d.inUse(address) {
			return false
		}
		runs, certain := d.runsThisJob(address)
		return runs || !certain
	}
	for began := time.Now(); time.Since(began) < stopTime && slices.ContainsFunc(addresses, mayHave); {
		time.Sleep(100 * time.Millisecond)
	}
}

// wasUpstream keeps an address for a resolver that starts after this job, as it may in a boot.
func (d *defaults) wasUpstream(v *Variables, address netip.AddrPort) bool {
	isIt := func(resolver string) bool { return endpoint(resolver) == address }
	return slices.ContainsFunc(d.lastUpstreams(), isIt) && (v.Upstreams == nil || slices.ContainsFunc(v.Upstreams, isIt))
}
