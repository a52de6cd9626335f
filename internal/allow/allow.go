// Package allow refuses the clients outside some networks, in the job's blocks that have no nomad
// stanza. CoreDNS's acl would add a fifth to the cost of each cached outside name.
package allow

import (
	"context"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/reply"
)

// Directive takes the networks. With none, it refuses everybody. If it repeats, a client must pass each.
const Directive = "nomad_allow"

// Register makes the directive known, just before acl.
func Register() {
	plugin.Register(Directive, setup)
	dnsserver.Directives = slices.Insert(slices.Clone(dnsserver.Directives), max(slices.Index(dnsserver.Directives, "acl"), 0), Directive)
}

func setup(c *caddy.Controller) error {
	for c.Next() {
		var networks config.Networks
		if err := networks.Add(c.RemainingArgs()); err != nil {
			return plugin.Error(Directive, c.Err(err.Error()))
		}
		dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler { return &handler{networks, next} })
	}
	return nil
}

type handler struct {
	networks config.Networks
	next     plugin.Handler
}

func (*handler) Name() string { return Directive }

func (h *handler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if h.next == nil || len(h.networks) == 0 || !h.networks.Contains(reply.Client(w)) {
		return dns.RcodeRefused, nil
	}
	return h.next.ServeDNS(ctx, w, r)
}
