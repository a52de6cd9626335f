package nomad

import (
	"strings"

	"github.com/coredns/coredns/plugin/transfer"
	"github.com/miekg/dns"
)

// Transfer implements transfer.Transferer.
func (h *handler) Transfer(name string, since uint32) (<-chan []dns.RR, error) {
	name = strings.ToLower(name)
	zone := h.Zones.Match(name)
	if zone == nil || zone.Name != name {
		return nil, transfer.ErrNotAuthoritative
	}
	return h.primary.Transfer(zone, since)
}
