package bridges

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	events "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Read asks the kernel for the node's links.
func Read() (Links, error) {
	links, err := whole(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("listing this node's interfaces: %w", err)
	}
	addresses, err := whole(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("listing this node's addresses: %w", err)
	}
	addressesOf := map[int][]netip.Prefix{}
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.IPNet.String()); err == nil {
			addressesOf[address.LinkIndex] = append(addressesOf[address.LinkIndex], prefix)
		}
	}
	// Only a default route covers this address, which is reserved for examples. There may be none.
	routes, _ := netlink.RouteGet(net.IPv4(203, 0, 113, 1))

	all := make(Links, len(links))
	for i, link := range links {
		facts := link.Attrs()
		all[i] = Link{
			Name: facts.Name, Kind: link.Type(), Index: facts.Index, Master: facts.MasterIndex, Addresses: addressesOf[facts.Index],
			Default: slices.ContainsFunc(routes, func(route netlink.Route) bool { return route.LinkIndex == facts.Index }),
		}
	}
	return all, nil
}

// whole repeats a listing during which something changed.
func whole[T any](list func() ([]T, error)) (all []T, err error) {
	for range 10 {
		if all, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return all, err
}

func watch(ctx context.Context, changed func() error) error {
	socket, err := events.Dial(unix.NETLINK_ROUTE, &events.Config{Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR})
	if err != nil {
		return fmt.Errorf("subscribing to changes of interfaces: %w", err)
	}
	defer func() { _ = socket.Close() }()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	// A container that starts makes a dozen events. With no room for them, they count as few.
	if err := socket.SetReadBuffer(1); err != nil && ctx.Err() == nil {
		return err
	}
	for {
		if err := changed(); err != nil {
			return err
		}
		_, err = socket.Receive()
		if ctx.Err() != nil {
			return nil
		}
		// ENOBUFS says that events were lost, which the next reading makes up for.
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return err
		}
	}
}

// Hairpins lets containers get back what they send to themselves through the node. A
// bridge sends no frame out of the port that it came from, unless that is in hairpin mode.
type Hairpins struct {
	// ports are those that the last call found.
	ports map[int]bool
}

// Allow turns the mode on for the ports of these addresses alone. A port that the
// kernel does not know yet is searched for, and found by a later call.
func (h *Hairpins) Allow(links Links, addresses []netip.Addr) error {
	addresses = slices.DeleteFunc(addresses, func(address netip.Addr) bool {
		_, bridged := links.BridgeTo(address)
		return !bridged || links.Have(address)
	})
	if len(addresses) == 0 {
		return nil
	}
	neighbours, err := whole(func() ([]netlink.Neigh, error) { return netlink.NeighList(0, unix.AF_INET) })
	if err != nil {
		return err
	}
	learned, err := whole(func() ([]netlink.Neigh, error) { return netlink.NeighList(0, unix.AF_BRIDGE) })
	if err != nil {
		return err
	}
	before := h.ports
	h.ports = map[int]bool{}
	for _, address := range addresses {
		bridge, _ := links.BridgeTo(address)
		switch port := portOf(address, bridge, neighbours, learned); {
		case port == 0:
			err = errors.Join(err, netlink.NeighSet(&netlink.Neigh{LinkIndex: bridge.Index, IP: address.AsSlice(), Flags: netlink.NTF_USE}))
		case before[port] || h.ports[port]:
			h.ports[port] = true
		case slices.ContainsFunc(links, func(link Link) bool { return link.Index == port && link.Kind == "veth" }):
			failure := netlink.LinkSetHairpin(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Index: port}}, true)
			h.ports[port], err = failure == nil, errors.Join(err, failure)
		}
	}
	return err
}

// portOf returns the index of the bridge's port behind which an address is, or 0.
func portOf(address netip.Addr, bridge Link, neighbours, learned []netlink.Neigh) int {
	neighbour := slices.IndexFunc(neighbours, func(n netlink.Neigh) bool { return n.LinkIndex == bridge.Index && n.IP.Equal(address.AsSlice()) })
	for _, entry := range learned {
		if neighbour >= 0 && entry.MasterIndex == bridge.Index && slices.Equal(entry.HardwareAddr, neighbours[neighbour].HardwareAddr) {
			return entry.LinkIndex
		}
	}
	return 0
}
