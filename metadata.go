package nomad

import (
	"context"
	"strings"

	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/request"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// Metadata implements metadata.Provider. The labels say how the name reads, whether
// or not it exists, and are empty for what it leaves out.
func (h *handler) Metadata(ctx context.Context, state request.Request) context.Context {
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
