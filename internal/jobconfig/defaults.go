package jobconfig

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/capture"
)

// node is what the defaults depend on.
type node interface {
	// resolvers returns those that the node uses, and its search domains.
	resolvers() (servers []netip.Addr, search []string, err error)
	// stub returns the address of systemd-resolved, if the node asks that.
	stub() netip.Addr
	// runsThisJob asks a resolver. It is not certain of one that has given no answer yet.
	runsThisJob(netip.AddrPort) (runs, certain bool)
	// inUse reports whether a program listens at an address.
	inUse(netip.AddrPort) bool
	// lastUpstreams returns those of the last good Corefile, if any.
	lastUpstreams() []string
	addresses() []netip.Addr
	isLocal(netip.Addr) bool
	checkVirtual(netip.Prefix) error
	checkCapture(capture.Options) error
}

// defaults gives the variables that are null their values on one node, again at each reload.
type defaults struct {
	node
	bind, upstreams []string
	// captured has the former ones too, since a task keeps the resolv.conf that it started with.
	captured []netip.Addr
	// notes are for the log.
	notes []string
}

func (d *defaults) notef(format string, args ...any) {
	d.notes = append(d.notes, fmt.Sprintf(format, args...))
}

// isOn takes null as true for raw_exec. The other drivers give no capability unless the agent allows it.
func (v *Variables) isOn(feature *bool) bool {
	return feature == nil && v.Driver == "raw_exec" || feature != nil && *feature
}

func (d *defaults) apply(v *Variables, given options) error {
	d.notes = nil
	collision := d.applyBind(v)
	if v.followsNode = v.Upstreams == nil; v.followsNode {
		v.Upstreams = d.findUpstreams(v)
	}
	if v.Virtual == nil && v.isOn(v.Virtual) && !given.has("virtual") {
		prefix, err := netip.ParsePrefix(v.VirtualRange)
		if err == nil {
			err = d.checkVirtual(prefix)
		}
		if v.Virtual = new(err == nil); err != nil {
			d.notef("No virtual addresses on this node: %v", err)
		}
	}
	if collision != nil || !v.isOn(v.Capture) {
		return collision
	}
	err := d.applyCapture(v, v.Capture != nil && !v.followsNode)
	if err != nil && v.Capture == nil {
		d.notef("No capture and no short names on this node, so only those who ask this server get Nomad's names: %v", err)
		return nil
	}
	return err
}

// findUpstreams keeps the last ones if the node has none, as when it has been pointed at this job alone.
func (d *defaults) findUpstreams(v *Variables) []string {
	servers, err := d.otherResolvers(v)
	if err == nil {
		d.upstreams = texts(servers)
		return d.upstreams
	}
	if d.upstreams == nil {
		d.upstreams = d.lastUpstreams()
	}
	if d.upstreams == nil {
		d.notef("Outside names are refused: %v. To fix: set the variable upstreams", err)
	} else {
		d.notef("Outside names go to %s as before: %v. To make that last: set the variable upstreams", d.upstreams, err)
	}
	return d.upstreams
}

// otherResolvers leaves out this job's own addresses, on any node, since queries would loop.
func (d *defaults) otherResolvers(v *Variables) ([]netip.Addr, error) {
	servers, _, err := d.resolvers()
	if err != nil {
		return nil, err
	}
	isOwn := func(ip netip.Addr) bool { return v.listensAt(ip.String()) }
	// Whoever has listed this server has listed its peers too, and those may be down.
	listsPeers := slices.ContainsFunc(servers, isOwn)
	servers = slices.DeleteFunc(servers, func(ip netip.Addr) bool {
		if isOwn(ip) {
			return true
		}
		runs, certain := d.runsThisJob(netip.AddrPortFrom(ip, 53))
		return runs || !certain && listsPeers
	})
	if len(servers) == 0 {
		return nil, errors.New("this node uses no resolver but this job")
	}
	// One on this node may forward to an earlier one, which capture would lead back here. Clients still fall back on it.
	first := slices.IndexFunc(servers, func(ip netip.Addr) bool { return ip.Is4() && !d.isLocal(ip) })
	if first >= 0 && v.isOn(v.Capture) && !d.stub().IsValid() {
		servers = append(servers[:first], slices.DeleteFunc(servers[first:], d.isLocal)...)
	}
	return servers[:min(len(servers), capture.MaxResolvers)], nil
}

// applyCapture leaves out the upstreams that cannot be captured, unless all must be.
func (d *defaults) applyCapture(v *Variables, all bool) error {
	var captured []netip.Addr
	var problems []error
	for _, upstream := range v.Upstreams {
		if resolver := endpoint(upstream); capture.CheckResolver(resolver) != nil {
			problems = append(problems, capture.CheckResolver(resolver))
		} else {
			captured = append(captured, resolver.Addr())
		}
	}
	switch {
	case len(v.Upstreams) == 0:
		return errors.New("capture needs a resolver in upstreams")
	case len(captured) == 0, all && len(problems) > 0:
		return problems[0]
	}
	captured = distinct(append(captured, d.captured...))
	captured = captured[:min(len(captured), capture.MaxResolvers)]
	if err := d.checkCapture(capture.Options{Resolvers: captured, Listeners: v.listeners()}); err != nil {
		return err
	}
	for _, problem := range problems {
		d.notef("Those who ask one of the upstreams get no Nomad name: %v", problem)
	}
	v.captured, d.captured = texts(captured), captured
	if v.followsNode && len(v.Upstreams) > 1 {
		v.stub = d.stub()
	}
	// A query to a public resolver leaves from the node's public address.
	for _, ip := range d.addresses() {
		if !v.allows(ip) {
			v.Allow = append(v.Allow, ip.String())
		}
	}
	d.checkResolvConf(v)
	return nil
}

// checkResolvConf notes what keeps tasks from their short names, though capture is on.
func (d *defaults) checkResolvConf(v *Variables) {
	servers, search, _ := d.resolvers()
	if len(servers) > 0 && !slices.ContainsFunc(servers, func(ip netip.Addr) bool { return slices.Contains(d.captured, ip) || v.listensAt(ip.String()) }) {
		d.notef("This node asks %s, which upstreams lacks, so its look-ups are not captured. To fix: leave upstreams out, or add those", servers)
	}
	for _, domain := range search {
		if isInNomad(domain) {
			d.notef("This node's search domain %q gives every namespace the same short names. To fix: remove it", domain)
		}
	}
}

func texts(addresses []netip.Addr) (all []string) {
	for _, ip := range addresses {
		all = append(all, ip.String())
	}
	return all
}
