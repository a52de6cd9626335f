package publish

import (
	"context"
	"maps"
	"slices"
)

// maxListedWithBeat is how many names a read may ask for that a beat has to wait for. More wait for a whole read.
const maxListedWithBeat = 4 * batchSize

// list reads from a provider that cannot say what has changed. A whole read asks for all that is
// tracked and all claims. Any other asks for the heartbeats, and the names that may be out of date.
func (p *Publisher) list(ctx context.Context, scope Scope, r *receiver) error {
	var asked []string
	for name, n := range p.zone.nodes {
		if n.unread || scope == Whole {
			asked = append(asked, name)
		}
	}
	query := Query{Scope: scope, Below: reservedLabel + p.Zone, Names: map[string]struct{}{}}
	if scope == Whole {
		r.Begin(Whole)
	} else {
		query.Below, r.repeatsClaims = OwnersName(p.Zone), true
		p.zone.forgetHeartbeats()
		if len(asked) > maxListedWithBeat {
			asked = p.mostUrgent(asked)
		}
	}
	for _, name := range asked {
		query.Names[name], query.Names[claimName(name, p.Zone)] = struct{}{}, struct{}{}
		p.zone.empty(p.zone.nodes[name])
	}
	err := p.Provider.Read(ctx, query, r)
	for _, name := range asked {
		p.zone.nodes[name].unread = err != nil
		p.mark(name)
	}
	// Nothing else shows what others have done.
	p.whole.routine = true
	if scope == Whole {
		p.whole.needed, p.whole.failed = err != nil, err != nil
	}
	return err
}

// mostUrgent picks the names that may hold a dead address, and those above them.
func (p *Publisher) mostUrgent(names []string) []string {
	picked := map[string]struct{}{}
	for _, name := range names {
		if e := p.entries[name]; e != nil && len(e.withdrawn) > 0 && len(picked) < maxListedWithBeat {
			for above := range p.zone.upwards(name) {
				picked[above] = struct{}{}
			}
		}
	}
	return slices.Collect(maps.Keys(picked))
}
