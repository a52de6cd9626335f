// Package bridges tells the network interfaces of a node's containers from its others.
package bridges

import (
	"context"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// Link is a network interface.
type Link struct {
	Name string
	// Kind is Linux's word, such as bridge, veth or device.
	Kind string
	// Master is the Index of the bridge or bond that the link is a port of, or 0.
	Index, Master int
	// Addresses have the length of their subnet.
	Addresses []netip.Prefix
	// Default is set if the default route leads through it.
	Default bool
}

// Links are all the interfaces of a node.
type Links []Link

// Whole machines live on these bridges, and may be other nodes.
var machineBridge = regexp.MustCompile(`^(lxd|lxc|incus|vir|vm)br`)

// Subnets returns, sorted, those in which this node alone has containers.
func (all Links) Subnets() (subnets []netip.Prefix) {
	for _, link := range all {
		usual := link.Name == "nomad" || link.Name == "docker0"
		if !usual && (!all.isBridgeOf(link, "veth") || machineBridge.MatchString(link.Name)) {
			continue
		}
		for _, address := range link.Addresses {
			isGateway := address.Addr() == address.Masked().Addr().Next()
			if (usual || isGateway) && !address.Addr().IsLinkLocalUnicast() {
				subnets = append(subnets, address.Masked())
			}
		}
	}
	slices.SortFunc(subnets, netip.Prefix.Compare)
	return subnets
}

// Uplinks returns, sorted, the names of the interfaces that lead to other hosts and not
// to tasks. One that is still being set up for a task is never among them.
func (all Links) Uplinks() (names []string) {
	hasSubnet := func(address netip.Prefix) bool { return address.Addr().Is4() && !address.IsSingleIP() }
	for _, link := range all {
		toOneTask := (link.Kind == "veth" || link.Kind == "netkit") && !link.Default && !slices.ContainsFunc(link.Addresses, hasSubnet)
		toTasks := all.isBridgeOf(link, "veth", "tuntap", "dummy", "vxlan", "geneve") && !machineBridge.MatchString(link.Name)
		if link.Name != "lo" && !toOneTask && !toTasks {
			names = append(names, link.Name)
		}
	}
	slices.Sort(names)
	return names
}

// isBridgeOf reports whether a link is a bridge with no other kinds of port, and no default route.
func (all Links) isBridgeOf(link Link, kinds ...string) bool {
	return link.Kind == "bridge" && !link.Default && !slices.ContainsFunc(all, func(port Link) bool {
		return port.Master == link.Index && !slices.Contains(kinds, port.Kind)
	})
}

// BridgeTo returns the bridge whose subnet has the address.
func (all Links) BridgeTo(address netip.Addr) (Link, bool) {
	for _, link := range all {
		if link.Kind == "bridge" && slices.ContainsFunc(link.Addresses, func(own netip.Prefix) bool { return own.Contains(address) }) {
			return link, true
		}
	}
	return Link{}, false
}

// Have reports whether the address is the node's own.
func (all Links) Have(address netip.Addr) bool {
	return address.IsLoopback() || all.anyAddress(func(own netip.Prefix) bool { return own.Addr() == address })
}

// IsBroadcast reports whether the address is the last of an IPv4 subnet that the node is on.
func (all Links) IsBroadcast(address netip.Addr) bool {
	return all.anyAddress(func(own netip.Prefix) bool {
		return own.Bits() < 31 && own.Contains(address) && !own.Contains(address.Next())
	})
}

func (all Links) anyAddress(matches func(netip.Prefix) bool) bool {
	return slices.ContainsFunc(all, func(link Link) bool { return slices.ContainsFunc(link.Addresses, matches) })
}

// Subnets reads the links, and returns their Subnets.
func Subnets() ([]netip.Prefix, error) {
	links, err := Read()
	return links.Subnets(), err
}

// Follow calls set with the Subnets now and whenever they may have changed, until ctx
// ends. Nomad makes its bridge only when the first allocation needs it.
func Follow(ctx context.Context, set func([]netip.Prefix), report func(error)) {
	Watch(ctx, report, func() error {
		subnets, err := Subnets()
		if err == nil {
			set(subnets)
		}
		return err
	})
}

// Watch calls changed now and whenever a link or an address may have changed, until ctx
// ends. It tries again soon after an error, and reports the first.
func Watch(ctx context.Context, report func(error), changed func() error) {
	for first := true; ctx.Err() == nil; first = false {
		err := watch(ctx, changed)
		if err == nil {
			return
		}
		if first {
			report(err)
		}
		wait.Sleep(ctx, 5*time.Second)
	}
}
