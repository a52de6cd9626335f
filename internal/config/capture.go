package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/coredns/coredns/plugin"

	"github.com/corednsnomad/coredns-nomad/internal/capture"
)

// maxCaptured is far more than resolv.conf takes, and fits the smallest DNS message.
const maxCaptured = 8

var (
	captureOption    = option[draft]{usage: "ADDRESS...", minArgs: 1, maxArgs: maxCaptured, apply: (*draft).setCapture}
	shortNamesOption = option[draft]{usage: "[NAMESPACE]", maxArgs: 1, apply: (*draft).setShortNames}
)

func (d *draft) setCapture(l *line) error {
	for _, arg := range l.args {
		resolver, err := parseResolver(arg)
		if err != nil {
			return fmt.Errorf("cannot capture %.80q: expected the IPv4 address of a resolver", arg)
		}
		endpoint := netip.MustParseAddrPort(resolver)
		if endpoint.Port() != 53 {
			return fmt.Errorf("cannot capture %s: expected port 53, the only one that resolv.conf can name", endpoint)
		}
		if err := capture.CheckResolver(endpoint.Addr()); err != nil {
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

func (d *draft) checkRootZone(blockKeys []string) error {
	if (d.ShortNames || len(d.Capture) > 0) && !slices.Contains(plugin.OriginsFromArgsOrServerBlock(nil, blockKeys), ".") {
		return errors.New("capture and short_names are for names outside Nomad's zones: expected them in the server block of the root zone, \".\"")
	}
	return nil
}
