package config

import (
	"fmt"
	"net/netip"
)

// Networks are the clients that something is for. With none, it is for all.
type Networks []netip.Prefix

// Contains takes an address that is neither mapped nor zoned.
func (n Networks) Contains(client netip.Addr) bool {
	for _, network := range n {
		if network.Contains(client) {
			return true
		}
	}
	return len(n) == 0
}

// Add takes networks and addresses.
func (n *Networks) Add(args []string) error {
	for _, arg := range args {
		network, err := netip.ParsePrefix(arg)
		if ip, notIP := netip.ParseAddr(arg); notIP == nil && ip.Zone() == "" {
			network, err = netip.PrefixFrom(ip, ip.BitLen()), nil
		}
		switch {
		case err != nil:
			return fmt.Errorf("got %q, expected networks such as 10.0.0.0/8, or addresses, with spaces between", arg)
		case network.Addr().Is4In6():
			return fmt.Errorf("got %q, expected an IPv4 network in its usual form, such as 10.0.0.0/8", arg)
		}
		*n = append(*n, network.Masked())
	}
	return nil
}
