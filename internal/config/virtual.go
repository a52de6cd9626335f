package config

import (
	"errors"
	"fmt"
	"net/netip"
)

const (
	// DefaultVirtualRange lies in 240.0.0.0/4, which no network routes. Consul takes its
	// virtual addresses from the start of that block.
	DefaultVirtualRange = "244.0.0.0/6"
	// maxVirtualBits leaves four addresses.
	maxVirtualBits = 30
)

func (d *draft) setVirtual(l *line) error {
	text := DefaultVirtualRange
	if len(l.args) > 0 {
		text = l.args[0]
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil || !prefix.Addr().Is4() || prefix.Bits() > maxVirtualBits {
		return fmt.Errorf("got %.80q, expected an IPv4 range of at least 4 addresses, such as %s", text, DefaultVirtualRange)
	}
	if prefix != prefix.Masked() {
		return fmt.Errorf("got %q, expected the first address of the range: %s", text, prefix.Masked())
	}
	// "This network", loopback, link-local, multicast and broadcast.
	for _, special := range []string{"0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32"} {
		if prefix.Overlaps(netip.MustParsePrefix(special)) {
			return fmt.Errorf("got %q, expected a range that leaves out %s, to which clients cannot connect through a router", text, special)
		}
	}
	d.Virtual = prefix
	return nil
}

func (d *draft) checkVirtual() error {
	if d.Virtual.IsValid() && d.LocalNode.ID == "" {
		return errors.New("virtual needs the option local_node, to know which instances are on this node")
	}
	return nil
}
