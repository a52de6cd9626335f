package publish

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
)

const waitsForWrite = "the writer has yet to change it"

// entry is what we remember of a name that we want, claim, or are to clean up.
type entry struct {
	// previous is the claim that this server, as the writer, last knew the zone to hold,
	// and withheld what it had then left out as unhealthy.
	previous, withheld []Value
	// withdrawn holds the values of our claim that current data has taken away.
	withdrawn []Value
	// dependents are the SRV names that wait for this target.
	dependents []string
	// refusal is the provider's answer to the latest attempt to write all that we want, and refusedAt a count of writes.
	refusal   string
	refusedAt uint32
	// refusals counts since the last retry or change. After one we only remove, and after two we wait.
	refusals uint8
	// attempts counts the writes since the name was last as planned, or since the last beat or change.
	attempts uint8
	// batchLimit is set after a failed write, to find the names that are the cause.
	batchLimit uint8
	queued     priority
}

func (p *Publisher) track(name, tenant string) {
	if p.entries[name] == nil {
		p.entries[name] = &entry{}
		p.zone.track(name, tenant)
	}
	p.zone.assign(name, tenant)
	p.mark(name)
}

func (p *Publisher) untrack(name string) {
	p.noteOutcome(name, outcome{})
	p.zone.untrack(name)
	delete(p.entries, name)
	delete(p.repairs, name)
	delete(p.dirty, name)
}

// mark has a name planned again, if it is tracked.
func (p *Publisher) mark(name string) {
	if p.entries[name] != nil {
		p.dirty[name] = struct{}{}
	}
}

func (p *Publisher) markAll() {
	for name := range p.entries {
		p.mark(name)
	}
}

func (p *Publisher) markUnsettled() {
	for name := range p.report.unsettled() {
		p.mark(name)
	}
}

func (p *Publisher) retry(name string) {
	p.mark(name)
	p.entries[name].refusals, p.entries[name].attempts = 0, 0
}

// retryUnsettled gives only so many refused names another try, since each takes a request.
func (p *Publisher) retryUnsettled(ration int) {
	var refused []string
	for name := range p.report.unsettled() {
		switch e := p.entries[name]; {
		case e.queued != notQueued:
			ration--
		case e.refusal != "":
			refused = append(refused, name)
		default:
			p.retry(name)
		}
	}
	slices.SortFunc(refused, func(a, b string) int { return cmp.Compare(p.entries[a].refusedAt, p.entries[b].refusedAt) })
	for _, name := range refused[:min(len(refused), max(ration, 0))] {
		p.retry(name)
	}
}

// forgetClaims is for when another writer may have changed them by right.
func (p *Publisher) forgetClaims() {
	for _, e := range p.entries {
		e.previous, e.withheld, e.queued = nil, nil, notQueued
	}
	p.queue = queue{}
	p.markAll()
}

// planDirty queues the names that need a write, and reports on all. Targets come first, since SRV records wait for them.
func (p *Publisher) planDirty(now time.Time) {
	for len(p.dirty) > 0 {
		names := slices.Sorted(maps.Keys(p.dirty))
		p.dirty = map[string]struct{}{}
		for _, targets := range []bool{true, false} {
			for _, name := range names {
				if p.isTarget(name) == targets {
					p.review(name, now)
				}
			}
		}
	}
}

func (p *Publisher) review(name string, now time.Time) {
	e := p.entries[name]
	planned, result := p.planName(name, now)
	if !p.mayWrite(e, &planned) {
		p.settle(name, planned, result)
		return
	}
	fresh := adding
	switch {
	case len(planned.removed) > 0 && e.refusals == 0 && e.attempts == 0, e.batchLimit == 0 && len(p.ownValues(name)) > 0:
		fresh = changing
	case e.batchLimit > 0:
		fresh = failing
	}
	if e.queued != fresh {
		e.queued = fresh
		p.queue.push(lane{p.zone.nodes[name].tenant, fresh}, name)
	}
	if !result.state.Failed() {
		result = outcome{Pending, waitsForWrite}
	}
	p.noteOutcome(name, result)
}

func (p *Publisher) mayWrite(e *entry, planned *plan) bool {
	return len(planned.Changes) > 0 && p.lease.held && !p.DryRun && e.refusals < 2 && e.attempts <= maxConflicts
}

func (p *Publisher) ownValues(name string) values {
	if p.entries[name] == nil {
		return nil
	}
	claims, _ := p.zone.claims(name) // The plan reports it.
	return claimed(claims, p.Owner)
}

// planName returns the plan, and what stands in the way of all that we want, if anything.
func (p *Publisher) planName(name string, now time.Time) (plan, outcome) {
	e := p.entries[name]
	unchanged := plan{claim: valuesOf(e.previous), withheld: valuesOf(e.withheld)}
	switch {
	case p.zone.isUnread(name):
		p.whole.needed = true
		return unchanged, outcome{Pending, "it waits for a read of the whole zone"}
	case p.zone.nodes[name].tooLarge:
		p.whole.routine = true
		return unchanged, outcome{Refused, p.zone.memory.Refuse("names in %s that hold many records are left as they are", p.Zone).Error()}
	}
	in, doubt := p.intentOf(name)
	missingTarget, targetIsComing := p.dropUntargeted(&in)
	if targetIsComing {
		return unchanged, outcome{Pending, "it waits for its target " + missingTarget}
	}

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

	wanted := p.desired.has(name)
	switch {
	case planned.obstacle.state != "" && (wanted || len(planned.claim) > 0):
		return planned, planned.obstacle
	case contested && wanted:
		return planned, outcome{Contested, fmt.Sprintf("something removed our records %d times within an hour; trying again after an hour", contestedRepairs)}
	case e.refusal != "" && (in.frozen || len(planned.Changes) > 0):
		return planned, outcome{Refused, e.refusal}
	case missingTarget != "":
		return planned, outcome{Pending, "its target " + missingTarget + " is not published"}
	case planned.kept > 0 || in.keepOthers && (wanted || len(planned.claim) > 0 || planned.spared):
		return planned, outcome{Held, doubt}
	}
	return planned, outcome{}
}

// intentOf also returns why anything is kept.
func (p *Publisher) intentOf(name string) (in intent, doubt string) {
	e := p.entries[name]
	in = intent{
		name: name, owner: p.Owner, limits: &p.limits, ttl: math.MaxInt32, desired: values{}, healthy: values{},
		previous: valuesOf(e.previous), frozen: e.refusals > 0, adopt: p.adopts(name), owners: p.notAlive,
	}
	// Old data may hold addresses that have since gone to another service, so it adds none.
	established := p.ownValues(name).union(in.previous).union(valuesOf(e.withheld))
	for _, r := range p.desired.byName[name] {
		in.keepOthers = in.keepOthers || r.doubted
		if r.doubted && !established.has(r.value) {
			continue
		}
		in.desired[r.value], in.ttl = struct{}{}, min(in.ttl, r.ttl)
		if !r.unhealthy {
			in.healthy[r.value] = struct{}{}
		}
	}
	if len(in.desired) == 0 {
		in.ttl = p.TTL
	}
	in.ttl = max(in.ttl, p.limits.MinTTL)

	switch {
	case p.stale != "":
		in.keep, in.keepOthers, doubt = true, true, p.stale
	case p.isTarget(name) && p.zone.pointedTo[name] > 0 && !p.desired.has(name):
		in.keep, in.keepOthers, doubt = true, true, "an SRV record points to it"
	case in.keepOthers:
		in.keep, in.withdrawn, doubt = true, valuesOf(e.withdrawn), "a service that asks for it cannot be read from Nomad"
	default:
		doubt = p.reasonOfAllowed(p.incomplete, name)
		if p.leftOut.mayHold(name) {
			doubt = cmp.Or(doubt, p.reasonOfAllowed(p.full, name))
		}
		in.keep, in.withdrawn = doubt != "", valuesOf(e.withdrawn)
	}
	return in, doubt
}

// reasonOfAllowed returns the reason of a namespace that may publish the name, or "".
func (p *Publisher) reasonOfAllowed(byNamespace map[string]string, name string) (reason string) {
	for namespace, its := range byNamespace {
		if p.allows(namespace, name) {
			reason = max(reason, its)
		}
	}
	return reason
}

// dropUntargeted takes out the new SRV values whose target is not ours yet, and returns one such target.
func (p *Publisher) dropUntargeted(in *intent) (missing string, isComing bool) {
	if p.DryRun || !isSRVName(in.name) {
		return "", false
	}
	for _, value := range in.desired.minus(p.ownValues(in.name)).sorted() {
		if len(p.ownValues(value.target())) > 0 {
			continue
		}
		missing = value.target()
		delete(in.desired, value)
		target := p.entries[missing]
		if target == nil { // It did not fit into memory.
			continue
		}
		if !slices.Contains(target.dependents, in.name) {
			target.dependents = append(target.dependents, in.name)
		}
		if target.queued != notQueued && target.batchLimit == 0 || p.zone.isUnread(missing) {
			return missing, true
		}
	}
	return missing, false
}

// settle records a name for which there is nothing that we can do now.
func (p *Publisher) settle(name string, planned plan, result outcome) {
	e := p.entries[name]
	switch {
	case len(planned.Changes) > 0 && p.DryRun:
		result = cmp.Or(result, outcome{Pending, "dry run"})
		p.noteDryRun(name, planned)
	case len(planned.Changes) > 0 && e.attempts > maxConflicts:
		result = outcome{Refused, "what the provider lists does not agree with its answers to our updates"}
	case len(planned.Changes) > 0:
		result = cmp.Or(result, outcome{Pending, waitsForWrite})
	case p.lease.held && result.state != Pending:
		e.previous, e.withheld, e.attempts = planned.claim.sorted(), planned.withheld.sorted(), 0
	}
	if result.state != Refused && result.state != Pending {
		e.refusal, e.batchLimit = "", 0
	}
	if len(e.withdrawn) > 0 && !p.zone.isUnread(name) {
		e.withdrawn = valuesOf(e.withdrawn).intersect(p.ownValues(name)).sorted()
	}
	for _, dependent := range e.dependents {
		p.mark(dependent)
	}
	e.dependents, e.queued = nil, notQueued

	switch {
	case result.state != "":
		p.noteOutcome(name, result)
	case p.desired.has(name):
		p.noteOutcome(name, outcome{Published, fmt.Sprintf("%d of %d values", len(planned.claim), len(planned.claim)+len(planned.withheld))})
	default:
		p.untrack(name)
	}
}
