package nomad

import (
	"context"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/inflight"
	"github.com/corednsnomad/coredns-nomad/internal/lifecycle"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// setNext completes the handler. A forward after it gets a limit, and the addresses that are not
// Nomad's in each reverse zone, unless the server block is for that zone.
func (h *handler) setNext(next plugin.Handler) {
	if h.next = next; next == nil || h.Server.Handler("forward") == nil {
		return
	}
	h.next = inflight.LimitForwarding(h.Server, next)
	blockZones := plugin.OriginsFromArgsOrServerBlock(nil, h.Keys)
	for _, zone := range h.Zones {
		if zone.Style == names.Reverse && !h.Fall.Through(zone.Name) && !slices.ContainsFunc(blockZones, zone.Contains) {
			h.Fall.Zones = append(h.Fall.Zones, zone.Name)
			h.sharedZones = append(h.sharedZones, zone.Name)
		}
	}
}

// guardEarlierPlugins extends allow to cache and transfer, which give out what has come through the stanza.
func (h *handler) guardEarlierPlugins() {
	if len(h.Allow) == 0 {
		return
	}
	guard := func(next plugin.Handler) plugin.Handler {
		if next.Name() != "cache" && next.Name() != "transfer" {
			return next
		}
		return plugin.HandlerFunc(func(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
			if !comesFrom(w, h.Allow) {
				return h.refuse(ctx, w, r, clientNotAllowed)
			}
			return plugin.NextOrFailure(pluginName, next, ctx, w, r)
		})
	}
	// A plugin has no name until it is built, and others need it unwrapped.
	var chain []plugin.Plugin
	for _, earlier := range h.Server.Plugin {
		chain = append(chain, guard, earlier)
	}
	h.Server.Plugin = chain
}

// resolvesOtherNames reports whether the stanza's block, or another on its port, passes
// queries to a resolver. Without RA in the reply, nslookup then discards our answer.
func (h *handler) resolvesOtherNames(c *caddy.Controller) bool {
	return slices.ContainsFunc(serverConfigs(c), func(other *dnsserver.Config) bool {
		return lifecycle.SameListener(other, h.Server) && (other.Handler("forward") != nil || other.Handler("grpc") != nil)
	})
}

// serverConfigs returns the configuration for each key of each server block. CoreDNS
// has no list of them, and makes a blank one for any that is not there. That is harmless
// only once it has made its servers, so this is for start-up and not for setup.
func serverConfigs(c *caddy.Controller) (all []*dnsserver.Config) {
	at := *c
	for at.ServerBlockIndex, at.ServerBlockKeyIndex = 0, 0; ; {
		switch found := dnsserver.GetConfig(&at); {
		case found.Zone != "":
			all = append(all, found)
			at.ServerBlockKeyIndex++
		case at.ServerBlockKeyIndex > 0:
			at.ServerBlockIndex, at.ServerBlockKeyIndex = at.ServerBlockIndex+1, 0
		default:
			return all
		}
	}
}

// warnIfUnreachable reports the two mistakes that keep queries from getting to us.
func (h *handler) warnIfUnreachable() {
	if h.Server.Handler("forward") != nil && slices.Index(dnsserver.Directives, "forward") < slices.Index(dnsserver.Directives, pluginName) {
		log.Warning("This build runs forward before nomad, so a forward that covers Nomad's zones takes their queries. " +
			"To fix, if this one does: move the nomad line in plugin.cfg to just after kubernetes, or give nomad a server block of its own")
	}
	if h.Server.Handler("rewrite") != nil || h.Server.Handler("autopath") != nil {
		return // They bring names from outside the block's zones.
	}
	blockZones := plugin.OriginsFromArgsOrServerBlock(nil, h.Keys)
	for _, zone := range h.Zones {
		if plugin.Zones(blockZones).Matches(zone.Name) == "" && !slices.ContainsFunc(blockZones, zone.Contains) {
			log.Warningf("The zone %q is outside its server block, so this block gets no query for it. "+
				"If it should: add it to the zones of the block, which are %q", zone.Name, blockZones)
		}
	}
}
