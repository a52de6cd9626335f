package publish

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// maxPlans is how many names are written before the heartbeat gets its turn again.
const maxPlans = 500

// entry is what we remember of a name that we want, claim, or are to clean up.
type entry struct {
	tally tally
	// previous is the claim that this server, as the writer, last knew the zone to hold.
	previous values
	// refusal is the primary's answer to the latest attempt to write all that we want.
	refusal string
	// refusals counts since the last beat or change. After one we only remove, and after two we wait.
	refusals int
	// attempts counts the writes since the name was last as planned, or since the last beat or change.
	attempts int
}

func (p *Publisher) markAll() {
	for _, name := range slices.Concat(p.zone.claimedNames(), slices.Collect(maps.Keys(p.desired.byName)), slices.Collect(maps.Keys(p.entries))) {
		p.dirty[name] = struct{}{}
	}
}

func (p *Publisher) markUnsettled() {
	for name := range p.report.unsettled() {
		p.dirty[name] = struct{}{}
	}
}

func (p *Publisher) retryUnsettled() {
	for name := range p.report.unsettled() {
		p.retry(name)
	}
}

func (p *Publisher) retry(name string) {
	p.dirty[name] = struct{}{}
	if e := p.entries[name]; e != nil {
		e.refusals, e.attempts = 0, 0
	}
}

// forgetClaims is for when another writer may have changed them by right.
func (p *Publisher) forgetClaims() {
	for _, e := range p.entries {
		e.previous = nil
	}
	p.markAll()
}

// reconcile plans the dirty names. The writer carries the plans out, and says so;
// the other servers only report them.
func (p *Publisher) reconcile(ctx context.Context, now time.Time) (wrote bool, err error) {
	p.countRemovals(now)
	writing := p.lease.held && !p.DryRun
	var writes []pendingWrite
	for _, name := range p.dirtyTargetsFirst() {
		if len(writes) == maxPlans {
			break
		}
		if len(writes) > 0 && strings.HasPrefix(name, "_") && p.isTarget(writes[0].name) {
			continue
		}
		planned, result := p.planName(name, now)
		if len(planned.Changes) > 0 && writing && p.entries[name].mayWrite() {
			writes = append(writes, pendingWrite{name, planned})
			continue
		}
		p.settle(name, planned, result)
	}
	return len(writes) > 0, p.writeNames(ctx, writes, now)
}

// dirtyTargetsFirst orders the dirty names, since an SRV record waits for its target.
func (p *Publisher) dirtyTargetsFirst() []string {
	var targets, others []string
	for _, name := range slices.Sorted(maps.Keys(p.dirty)) {
		if p.isTarget(name) {
			targets = append(targets, name)
		} else {
			others = append(others, name)
		}
	}
	return append(targets, others...)
}

func (p *Publisher) ownValues(name string) values {
	claims, _ := p.zone.claims(name) // The plan reports it.
	return claimed(claims, p.Owner)
}

// incompleteReason returns why we may not know every instance that asks for the name, or "".
func (p *Publisher) incompleteReason(name string) string {
	if p.stale != "" {
		return p.stale
	}
	for _, namespace := range slices.Sorted(maps.Keys(p.incomplete)) {
		if p.allows(namespace, name) {
			return p.incomplete[namespace]
		}
	}
	return ""
}

// planName returns the plan, and what stands in the way of all that we want, if anything.
func (p *Publisher) planName(name string, now time.Time) (plan, outcome) {
	e := p.entries[name]
	in := intent{name: name, owner: p.Owner, ttl: p.TTL, previous: e.previous, frozen: e.refusals > 0, owners: p.notAlive}
	// Old data may hold addresses that have since gone to another service, so it adds nothing.
	if p.stale == "" {
		in.desired, in.healthy = p.desired.of(name)
	}
	missingTarget := p.dropUntargeted(&in)
	keepReason := p.keepReason(name)
	in.keep, in.keepUnhealthy = keepReason != "", p.incompleteReason(name) != ""

	planned := makePlan(p.zone, in)
	if planned.repairs && p.lease.held && p.repairs[name] == nil {
		p.repairs[name] = &repairHistory{}
	}
	history := p.repairs[name]
	contested := history != nil && (history.active(now) || planned.repairs && !history.permitsRepair(now))
	if contested {
		in.frozen = true
		planned = makePlan(p.zone, in)
	}

	wanted := len(p.desired.byName[name]) > 0
	switch {
	case planned.obstacle.state != "" && wanted:
		return planned, planned.obstacle
	case contested && wanted:
		return planned, outcome{Contested, fmt.Sprintf("something removed our records %d times within an hour; trying again after an hour", contestedRepairs)}
	case e.refusal != "" && (in.frozen || len(planned.Changes) > 0):
		return planned, outcome{Refused, e.refusal}
	case missingTarget != "":
		return planned, outcome{Pending, "its target " + missingTarget + " is not published"}
	case planned.kept > 0:
		return planned, outcome{Held, "removing nothing: " + keepReason}
	case p.stale != "" && wanted:
		return planned, outcome{Held, "adding nothing: " + p.stale}
	}
	return planned, outcome{}
}

func (p *Publisher) keepReason(name string) string {
	switch {
	case p.isTarget(name) && p.zone.pointedTo[name] > 0 && len(p.desired.byName[name]) == 0:
		return "an SRV record points to it"
	case p.delaying && p.entries[name].tally.surplus > 0:
		return fmt.Sprintf("more than half of our values would go, which waits %v", massRemovalWait)
	}
	return p.incompleteReason(name)
}

// dropUntargeted takes out the new SRV values whose target is not ours yet, and returns one such target.
func (p *Publisher) dropUntargeted(in *intent) (missing string) {
	if p.DryRun || !strings.HasPrefix(in.name, "_") {
		return ""
	}
	ours := p.ownValues(in.name)
	for _, value := range in.desired.minus(ours).sorted() {
		if len(p.ownValues(value.target())) == 0 {
			missing = value.target()
			delete(in.desired, value)
		}
	}
	return missing
}

// settle records a name for which there is nothing that we can do now.
func (p *Publisher) settle(name string, planned plan, result outcome) {
	e := p.entries[name]
	switch {
	case len(planned.Changes) > 0 && p.DryRun:
		result = cmp.Or(result, outcome{Pending, "dry run"})
		p.noteDryRun(name, planned)
	case len(planned.Changes) > 0 && e.attempts > maxConflicts:
		result = outcome{Refused, "the primary's transfers do not agree with its answers to our updates"}
	case len(planned.Changes) > 0:
		result = cmp.Or(result, outcome{Pending, "the writer has yet to change it"})
	case p.lease.held:
		e.previous, e.attempts = planned.claim, 0
	}
	if result.state != Refused {
		e.refusal = ""
	}
	if result.state == "" && len(p.desired.byName[name]) > 0 {
		result = outcome{Published, fmt.Sprintf("%d of %d values", len(planned.claim), len(p.desired.byName[name]))}
	}
	if result.state == "" {
		p.removalDelay.replace(e.tally, tally{})
		delete(p.entries, name)
		delete(p.repairs, name)
	}
	delete(p.dirty, name)
	p.noteOutcome(name, result)
}
