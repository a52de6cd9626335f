package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

const servers = 3

// showPeers prints what each server does, stops the hub, and shows the next take over.
func (d *demo) showPeers(ctx context.Context) error {
	hub, err := d.showRoles(ctx, "Only one server, the hub, watches Nomad. The others follow it")
	if err != nil {
		return err
	}
	fmt.Printf("\nStopping the hub on port %s.\n", hub)
	if err := d.run(ctx, d.nomad, "job", "scale", "-detach", "dns", "port-"+hub, "0"); err != nil {
		return err
	}
	d.dnsPorts = slices.DeleteFunc(d.dnsPorts, func(port string) bool { return port == hub })
	_, err = d.showRoles(ctx, "Another has taken over, with no election")
	return err
}

// showRoles waits until one server leads all others, and returns its port.
func (d *demo) showRoles(ctx context.Context, caption string) (hub string, err error) {
	var lines []string
	err = await(ctx, "the servers to choose a hub", func() error {
		lines, hub = nil, ""
		for _, port := range d.dnsPorts {
			role, err := statusLine(ctx, port, "peers ")
			if err != nil {
				return err
			}
			if strings.Contains(role, "role=hub") && strings.Contains(role, fmt.Sprintf("followers=%d", len(d.dnsPorts)-1)) {
				hub = port
			}
			lines = append(lines, "  port "+port+": "+role)
		}
		if hub == "" || strings.Count(strings.Join(lines, "\n"), "role=follower") != len(d.dnsPorts)-1 {
			return fmt.Errorf("they say %q", lines)
		}
		return nil
	})
	if err == nil {
		fmt.Printf("\n%s: _status.nomad TXT\n%s\n", caption, strings.Join(lines, "\n"))
	}
	return hub, err
}

// statusLine returns the line of a server's _status that has the prefix.
func statusLine(ctx context.Context, port, prefix string) (string, error) {
	reply, err := ask(ctx, "127.0.0.1:"+port, "_status.nomad", "TXT")
	if err != nil {
		return "", err
	}
	for _, record := range reply.Answer {
		if text, ok := record.(*dns.TXT); ok && strings.HasPrefix(text.Txt[0], prefix) {
			return text.Txt[0], nil
		}
	}
	return "", fmt.Errorf("the status on port %s has no line with %q", port, prefix)
}
