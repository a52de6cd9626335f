// Package bridges finds the subnets of this machine's container bridges.
package bridges

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/mdlayher/netlink"

	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// Linux's NETLINK_ROUTE, RTMGRP_IPV4_IFADDR and RTMGRP_IPV6_IFADDR, spelled out so
// that the package builds everywhere.
const (
	routeFamily   = 0
	addressGroups = 0x10 | 0x100
)

// Subnets returns, sorted, those of the bridges that Nomad and Docker make by default.
func Subnets() ([]netip.Prefix, error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var subnets []netip.Prefix
	for _, link := range links {
		if link.Name != "nomad" && link.Name != "docker0" {
			continue
		}
		addresses, err := link.Addrs()
		if err != nil {
			return nil, err
		}
		for _, address := range addresses {
			subnet, err := netip.ParsePrefix(address.String())
			if err == nil && !subnet.Addr().IsLinkLocalUnicast() {
				subnets = append(subnets, subnet.Masked())
			}
		}
	}
	slices.SortFunc(subnets, netip.Prefix.Compare)
	return subnets, nil
}

// Follow calls set with the Subnets now and whenever they may have changed, until ctx
// ends. It tries again each minute after an error, and reports the first.
func Follow(ctx context.Context, set func([]netip.Prefix), report func(error)) {
	for first := true; ctx.Err() == nil; first = false {
		err := watch(ctx, set)
		if err == nil {
			return
		}
		if first {
			report(err)
		}
		wait.Sleep(ctx, time.Minute)
	}
}

// watch listens to the kernel, since Nomad makes its bridge only when the first allocation needs it.
func watch(ctx context.Context, set func([]netip.Prefix)) error {
	if runtime.GOOS != "linux" {
		return nil // No other system has these bridges.
	}
	events, err := netlink.Dial(routeFamily, &netlink.Config{Groups: addressGroups})
	if err != nil {
		return fmt.Errorf("subscribing to changes of address: %w", err)
	}
	defer func() { _ = events.Close() }()
	defer context.AfterFunc(ctx, func() { _ = events.Close() })()

	for {
		subnets, err := Subnets()
		if err != nil {
			return err
		}
		set(subnets)
		_, err = events.Receive()
		if ctx.Err() != nil {
			return nil
		}
		// ENOBUFS says that events were lost, which the next reading makes up for.
		if err != nil && !errors.Is(err, syscall.ENOBUFS) {
			return err
		}
	}
}
