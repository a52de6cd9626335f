package xfr

import "github.com/corednsnomad/coredns-nomad/internal/view"

// heldView accounts for a transfer's view, which keeps its records in memory whatever has changed since.
type heldView struct {
	*Primary
	view  *view.View
	bytes int
}

// fits reports whether the transfer may go on.
func (h *heldView) fits() bool {
	bytes := 0
	for i, now := range h.Live.Current().Clusters {
		if then := h.view.Clusters[i].Snapshot; then.Version != now.Version {
			bytes += then.Retains(now.Snapshot)
		}
	}
	if !h.Memory.Take(bytes - h.bytes) {
		_ = h.Memory.Refuse("too much has changed during a zone transfer, so it is cut off, and the secondary will try again")
		return false
	}
	h.bytes = bytes
	return true
}

func (h *heldView) release() { h.Memory.Release(h.bytes) }
