package config

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/capture"
)

// RootDirective brings short_names and capture to the root zone's block, from a stanza in another.
const RootDirective = "nomad_root"

var (
	captureOption    = option[draft]{usage: "ADDRESS...", minArgs: 1, maxArgs: capture.MaxResolvers, apply: (*draft).setCapture}
	shortNamesOption = option[draft]{usage: "[NAMESPACE]", maxArgs: 1, apply: (*draft).setShortNames}
)

func (d *draft) setCapture(l *line) error {
	for _, arg := range l.args {
		resolver, err := parseResolver(arg)
		if err != nil {
			return fmt.Errorf("cannot capture %.80q: expected the IPv4 address of a resolver", arg)
		}
		endpoint := netip.MustParseAddrPort(resolver)
		if err := capture.CheckResolver(endpoint); err != nil {
			return err
		}
		if !slices.Contains(d.Capture, endpoint.Addr()) {
			d.Capture = append(d.Capture, endpoint.Addr())
		}
	}
	return nil
}

func (d *draft) setShortNames(l *line) error {
	d.ShortNames = true
	if len(l.args) == 0 {
		return nil
	}
	if d.HostNamespace = l.args[0]; !namespaceName.MatchString(d.HostNamespace) {
		return fmt.Errorf("got %.80q, expected the name of one namespace", d.HostNamespace)
	}
	return nil
}
