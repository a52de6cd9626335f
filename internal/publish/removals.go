package publish

import "time"

const (
	// A removal of more than half of our values, and more than massRemoval, waits for massRemovalWait.
	massRemoval     = 10
	massRemovalWait = 15 * time.Minute
)

// tally counts values that we claim, and those of them that nothing asks for.
type tally struct {
	claimed, surplus int
}

// removalDelay holds back a removal so large that it is more likely a fault than intended.
type removalDelay struct {
	total tally
	// since is when the surplus became that large, or zero.
	since time.Time
}

func (d *removalDelay) replace(old, fresh tally) {
	d.total.claimed += fresh.claimed - old.claimed
	d.total.surplus += fresh.surplus - old.surplus
}

// remaining returns how much longer removals must wait.
func (d *removalDelay) remaining(now time.Time) time.Duration {
	if d.total.surplus <= massRemoval || 2*d.total.surplus <= d.total.claimed {
		d.since = time.Time{}
		return 0
	}
	if d.since.IsZero() {
		d.since = now
	}
	return max(0, massRemovalWait-now.Sub(d.since))
}

// countRemovals counts what the dirty names would lose, before any of them is planned.
func (p *Publisher) countRemovals(now time.Time) {
	for name := range p.dirty {
		if p.entries[name] == nil {
			p.entries[name] = &entry{}
		}
		var fresh tally
		if !p.isTarget(name) {
			ours := p.ownValues(name)
			desired, _ := p.desired.of(name)
			fresh.claimed = len(ours)
			if p.incompleteReason(name) == "" {
				fresh.surplus = len(ours.minus(desired))
			}
		}
		p.removalDelay.replace(p.entries[name].tally, fresh)
		p.entries[name].tally = fresh
	}
	delaying := p.removalDelay.remaining(now) > 0
	if delaying && !p.delaying {
		p.Log.Warningf("Waiting %v before removing %d of our %d values from %s", massRemovalWait, p.removalDelay.total.surplus, p.removalDelay.total.claimed, p.Zone)
	}
	if delaying != p.delaying {
		p.markUnsettled()
	}
	p.delaying = delaying
}
