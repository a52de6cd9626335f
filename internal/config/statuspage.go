package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

var statusPageOption = option[draft]{usage: "HOST:PORT...", minArgs: 1, maxArgs: unlimited, repeats: true, apply: (*draft).addStatusPage}

func (d *draft) addStatusPage(l *line) error {
	for _, arg := range l.args {
		text := arg
		if port, found := strings.CutPrefix(strings.ToLower(arg), "localhost:"); found {
			text = "127.0.0.1:" + port
		} else if strings.HasPrefix(arg, ":") {
			text = "0.0.0.0" + arg
		}
		address, err := netip.ParseAddrPort(text)
		if err != nil || address.Port() == 0 {
			return fmt.Errorf("got %.80q, expected an IP address and a port, such as 127.0.0.1:8053, or :8053 for all addresses", arg)
		}
		if !slices.Contains(d.StatusPage, address) {
			d.StatusPage = append(d.StatusPage, address)
		}
	}
	return nil
}

func (d *draft) checkStatusPage() error {
	if len(d.StatusPage) > 0 && !d.Explain {
		return errors.New(`status_page needs explain, which says who may see the page: expected a line such as "explain 127.0.0.0/8"`)
	}
	return nil
}
