package nomad

import (
	"context"
	"strings"

	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/plugin/transfer"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/reply"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// What other plugins ask of this one.

// CacheBypassZones implements cache.ZoneBypasser. A cache in front of us would be no
// faster, and would hide changes, freeze the order and strip the extended errors.
func (h *handler) CacheBypassZones() []string { return h.Zones.Names() }

// Ready implements ready.Readiness: there is data, however old. Were it "connected",
// a Nomad outage would take away every replica just when stale answers matter.
func (h *handler) Ready() bool { return h.ready() }

// Transfer implements transfer.Transferer.
func (h *handler) Transfer(name string, since uint32) (<-chan []dns.RR, error) {
	name = strings.ToLower(name)
	zone := h.Zones.Match(name)
	if zone == nil || zone.Name != name {
		return nil, transfer.ErrNotAuthoritative
	}
	return h.Primary.Transfer(zone, since)
}

// Metadata implements metadata.Provider. The labels say how the name reads, whether
// or not it exists, and are empty for what it leaves out. With short_names, two say who asks.
func (h *handler) Metadata(ctx context.Context, state request.Request) context.Context {
	if h.Clients != nil {
		ip := reply.Client(state.W)
		metadata.SetValueFunc(ctx, "nomad/client-namespace", func() string { return h.Clients.Known(ip).Namespace })
		metadata.SetValueFunc(ctx, "nomad/client-job", func() string { return view.PlainText(h.Clients.Known(ip).Job, registry.MaxOwnerJob) })
	}
	qname := strings.ToLower(state.QName())
	zone := h.Zones.Match(qname)
	if zone == nil {
		return ctx
	}
	name := zone.Parse(qname)
	if !names.IsTag(name.Tag) {
		name.Tag = ""
	}
	if name.Merged {
		name.Namespace = ""
	}
	for label, value := range map[string]string{
		"nomad/service":    name.Service,
		"nomad/namespace":  name.Namespace,
		"nomad/tag":        name.Tag,
		"nomad/datacenter": name.Where,
	} {
		metadata.SetValueFunc(ctx, label, func() string { return value })
	}
	return ctx
}
