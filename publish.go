package nomad

import (
	"context"
	"fmt"
	"reflect"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/metrics"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/feed"
	"github.com/corednsnomad/coredns-nomad/internal/publish/rfc2136"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

func init() { prometheus.MustRegister(metrics.PublishCollector(readPublishers)) }

// seatKey is the same for publish blocks that take part in the same lease.
type seatKey struct {
	zone, owner, primary string
	dryRun               bool
}

func seatKeyOf(block *config.Publish) seatKey {
	return seatKey{block.Zone, block.Owner, block.Primary, block.DryRun}
}

// checkPublishers refuses two stanzas that would remove each other's records.
func (s *stanza) checkPublishers(other *stanza) error {
	ours, theirs := &s.Clusters[config.HomeIndex], &other.Clusters[config.HomeIndex]
	for _, block := range s.Publish {
		for _, rival := range other.Publish {
			if seatKeyOf(&block) == seatKeyOf(&rival) && (!reflect.DeepEqual(block, rival) || !reflect.DeepEqual(ours, theirs)) {
				return fmt.Errorf("another block publishes in %s as %s with other settings: expected an owner for each", block.Zone, block.Owner)
			}
		}
	}
	return nil
}

// startPublishers is called with process.mu held.
func (s *stanza) startPublishers(start func(worker func(context.Context))) {
	if process.seats == nil {
		process.seats = map[seatKey]*publish.Seat{}
	}
	eligible := func() bool { return s.group == nil || s.group.Watching() }
	for _, block := range s.Publish {
		key := seatKeyOf(&block)
		if process.seats[key] == nil {
			process.seats[key] = publish.NewSeat()
		}
		p := publish.New(publish.Options{
			Settings: block.Settings, Seat: process.seats[key], Log: log, Eligible: eligible,
			Provider: rfc2136.New(block.Zone, block.Primary, block.KeyFile),
		})
		s.publishers = append(s.publishers, p)
		start(p.Run)
		start(func(ctx context.Context) { feed.Run(ctx, s.live, block.Allow, p.Update) })
	}
}

// publishStatus returns the publishers' lines of a _status answer.
func (h *handler) publishStatus() []string {
	const longestLine = 500
	var lines []string
	for _, p := range h.publishers {
		for _, line := range p.Status().Lines() {
			lines = append(lines, view.PlainText(line, longestLine))
		}
	}
	return lines
}

func readPublishers() []*publish.Status {
	g := process.newest.Load()
	if g == nil || g.stopped.Load() {
		return nil
	}
	var all []*publish.Status
	for _, s := range g.stanzas {
		for _, p := range s.publishers {
			all = append(all, p.Status())
		}
	}
	return all
}
