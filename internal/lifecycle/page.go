package lifecycle

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/coredns/coredns/plugin/pkg/reuseport"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/status/web"
)

// pagesConflict refuses two stanzas that would each answer some of the requests to one address.
func pagesConflict(a, b *config.Config) error {
	for _, address := range a.StatusPage {
		if slices.ContainsFunc(b.StatusPage, func(other netip.AddrPort) bool { return overlap(address, other) }) {
			return fmt.Errorf("another block has its status_page at %s: expected an address for each, or the page in only one", address)
		}
	}
	return nil
}

func overlap(a, b netip.AddrPort) bool {
	return a.Port() == b.Port() && (a == b || a.Addr().IsUnspecified() || b.Addr().IsUnspecified())
}

// buildPages needs no hand-over: in a reload the old page and the new one listen side by side.
func buildPages(g *Generation) error {
	for _, b := range g.blocks {
		if len(b.StatusPage) == 0 {
			continue
		}
		running := &shared{}
		g.use(running)
		var listeners []net.Listener
		for _, address := range b.StatusPage {
			listener, err := reuseport.Listen("tcp", address.String())
			if err != nil {
				Log.Errorf("Cannot serve the status page: %v. DNS is served all the same", err)
				continue
			}
			listeners = append(listeners, listener)
			running.closers = append(running.closers, func() { _ = listener.Close() })
		}
		b.Status.Page = b.pageURL(listeners)
		server := web.New(web.Options{
			Source: &b.Status,
			Allows: b.maySeePage,
			Memory: b.home().memory[memory.StatusPage],
			Log:    Log,
		})
		running.add(func(ctx context.Context) { server.Serve(ctx, listeners...) })
	}
	return nil
}

// maySeePage does not let allow shut out the command line, if explain names loopback.
func (b *Block) maySeePage(client netip.Addr) bool {
	return b.ExplainTo.Contains(client) && (b.Allow.Contains(client) || client.IsLoopback() && len(b.ExplainTo) > 0)
}

// pageURL has the first address, or one on loopback if only that may see the page.
func (b *Block) pageURL(listeners []net.Listener) string {
	if len(listeners) == 0 {
		return ""
	}
	shown := 0
	if len(b.ExplainTo) > 0 && !slices.ContainsFunc(b.ExplainTo, func(network netip.Prefix) bool { return !network.Addr().IsLoopback() }) {
		shown = max(slices.IndexFunc(listeners, func(l net.Listener) bool { return l.Addr().(*net.TCPAddr).IP.IsLoopback() }), 0)
	}
	return "http://" + listeners[shown].Addr().String() + "/"
}
