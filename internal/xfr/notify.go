package xfr

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// notifyGap merges a burst of changes into one NOTIFY.
const notifyGap = time.Second

// Notify tells the secondaries of each new version of the zones, until ctx ends.
func (p *Primary) Notify(ctx context.Context, send func(zone string) error, log registry.Logger) {
	var notified zoneVersion
	failing := make([]atomic.Bool, len(p.Zones))
	for v := range p.Live.Changes(ctx) {
		if v.Home().Unusable != nil || slices.Equal(versionOf(v), notified) {
			continue
		}
		select {
		case <-time.After(notifyGap):
		case <-ctx.Done():
			return
		}
		notified = versionOf(p.Live.Current())
		for i, zone := range p.Zones {
			// send cannot be canceled, and takes 6 s for each silent secondary. That must hold
			// up no other zone, later change or reload, and it bounds these goroutines.
			go func() {
				err := send(zone.Name)
				if wasFailing := failing[i].Swap(err != nil); err != nil && !wasFailing {
					log.Warningf("A secondary did not accept a NOTIFY, and learns of changes only when it refreshes: %q", err)
				}
			}()
		}
	}
}
