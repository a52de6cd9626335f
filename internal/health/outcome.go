package health

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// finish applies the outcome of a request.
func (p *poller) finish(req *request) {
	p.monitor.mu.Lock()
	defer p.monitor.mu.Unlock()
	defer p.wake.Send()
	now := time.Now()
	p.requests = slices.DeleteFunc(p.requests, func(r *request) bool { return r == req })
	if req.isLookup() {
		p.applyLookup(req, now)
		return
	}

	a, n := req.alloc, req.alloc.node
	a.inFlight, n.busy = false, false
	p.noteReach(req, now)
	switch {
	case req.err == nil:
		p.latency += (req.took - p.latency) / 8
		p.nodeAnswered(n, now)
		p.applyResults(req, now)
	case req.took >= requestTimeout:
		p.nodeTimedOut(req, now)
	case req.abandoned:
		p.markUnresponsive(n)
	default:
		p.nodeAnswered(n, now)
		p.applyError(req, now)
	}
	p.reschedule(req, now)
	p.unblock(n)
	p.dropIfIdle(n)
	if n.id == p.opts.LocalNode && !p.monitor.localPolled {
		p.monitor.markUnreported(n.id)
	}
}

func (p *poller) nodeAnswered(n *polledNode, now time.Time) {
	if n.unresponsive != nil {
		p.markResponsive(n)
		n.recoveredAt = now
	}
	if n.timedOut {
		n.timedOut = false
		p.monitor.logLater(p.opts.Log.Infof, "Requests for the checks on node %q no longer time out", n.id)
	}
}

// nodeTimedOut counts as a failed poll for all on the node, which cannot each be tried.
func (p *poller) nodeTimedOut(req *request, now time.Time) {
	n := req.alloc.node
	p.stats.Failures++
	p.markUnresponsive(n)
	p.nextProbe = req.began.Add(p.probeGap())
	if !n.timedOut {
		n.timedOut = true
		p.monitor.logLater(p.opts.Log.Warningf, "No check results from node %q within %s. Its last results hold; instances without one are served",
			n.id, requestTimeout)
	}
	for a := range n.allocs {
		p.applyFailedPoll(a, req, now)
	}
}

func (p *poller) applyError(req *request, now time.Time) {
	a := req.alloc
	if a.watched == 0 {
		return
	}
	if errors.Is(req.err, registry.ErrUnknownAllocation) {
		if p.hasEnded(a, now) {
			p.applyEnd(a)
			return
		}
		if a.lookup.underWay(now) {
			return
		}
	}
	p.stats.Failures++
	p.applyFailedPoll(a, req, now)
	a.errors = min(a.errors, math.MaxUint8-1) + 1
	if a.errors > 1 {
		return
	}
	p.failing[req.namespace]++
	if p.failing[req.namespace] == 1 {
		p.warnOfNamespace(req, now, "Cannot read the checks of allocation %q in namespace %q: %q. Last results hold; instances without one are served")
	}
}

// warnOfNamespace logs a failed request, unless one in its namespace has been of late.
func (p *poller) warnOfNamespace(req *request, now time.Time, format string) {
	if now.Sub(p.erredAt[req.namespace]) >= warnInterval {
		p.erredAt[req.namespace] = now
		p.monitor.logLater(p.opts.Log.Warningf, format, req.alloc.id, req.namespace, req.err.Error())
	}
}

func (p *poller) applyFailedPoll(a *allocation, req *request, now time.Time) {
	if a.watched > 0 && !a.unreadable {
		a.unreadable = true
		p.stats.Unreadable++
	}
	for _, inst := range a.instances {
		if inst.knownAt <= req.number {
			inst.polled = true
			p.setVerdict(a, inst, inst.verdict().withFailedPoll(now))
		}
	}
}

func (p *poller) clearFailure(a *allocation) {
	if a.unreadable {
		a.unreadable = false
		p.stats.Unreadable--
	}
	if a.errors == 0 {
		return
	}
	a.errors = 0
	p.failing[a.namespace()]--
	if p.failing[a.namespace()] == 0 {
		delete(p.failing, a.namespace())
	}
}

func (p *poller) applyEnd(a *allocation) {
	p.clearFailure(a)
	p.setAge(a, time.Time{})
	for _, inst := range a.instances {
		if !inst.ignored {
			inst.polled = true
			p.setVerdict(a, inst, verdict{reason: reasonEnded, since: inst.verdict().since})
		}
	}
}

func (p *poller) applyResults(req *request, now time.Time) {
	a := req.alloc
	if a.watched == 0 {
		return
	}
	p.clearFailure(a)
	if a.lookup != nil {
		a.lookup.ended = false // as after Nomad is restored from a snapshot
	}
	results := newJoin(a, req.checks)
	// By the time that we must run its checks, its job cannot be read. But that takes the leader,
	// so in a large cluster it waits for the second poll, or all nodes might ask at once.
	if a.node.id == p.opts.LocalNode && p.opts.RunCheck != nil && len(req.checks) > 0 && (a.polled || p.slowdown() == 1) {
		p.readJob(a, results, now)
	}
	mayHaveChecks := false
	for _, inst := range a.instances {
		if inst.ignored {
			continue
		}
		if inst.knownAt <= req.number { // else the results may be older than it
			inst.polled = true
			p.setVerdict(a, inst, p.nextVerdict(a, inst, results, req.began))
		}
		mayHaveChecks = mayHaveChecks || !inst.polled || inst.withheld() || inst.checks == someChecks
	}
	if mayHaveChecks {
		p.setAge(a, now)
	} else {
		p.setAge(a, time.Time{})
	}
}

// nextVerdict returns an instance's verdict after a poll that began at the given time.
func (p *poller) nextVerdict(a *allocation, inst *instance, results *join, at time.Time) verdict {
	v := inst.verdict()
	own, ambiguous := results.byName(inst)
	reason, _ := judge(own)
	// A filter may hide a neighbour of the same name, whose failure this is.
	if ambiguous || p.opts.Filtered && reason == reasonFailing {
		switch job := p.job(a, results, at); {
		case job != nil:
			own = results.byJob(inst, job)
		case a.lookup.underWay(at):
			return v
		case ambiguous:
			v.checks = someChecks // so that the job is soon tried again
			return v.withFailedPoll(at)
		}
	}
	if len(own) > 0 {
		return v.withResults(own, at)
	}
	return v.withoutResults(p.settle(a, inst, results, at), at)
}

// settle returns how long an instance must show no checks for that to be believed.
func (p *poller) settle(a *allocation, inst *instance, results *join, at time.Time) time.Duration {
	if len(results.all) > 0 {
		return shortSettle
	}
	withoutJob := shortSettle
	if inst.checks == someChecks {
		withoutJob = longSettle
	}
	// No results at all may also mean that the checks have ended with the allocation
	// or, for a group's service, have yet to start.
	if !inst.withheld() || inst.checks != someChecks && !results.registeredBy("", inst) {
		return withoutJob
	}
	job := p.job(a, results, at)
	switch declared := job.presence(inst); {
	case declared == noChecks:
		return 0
	case declared == someChecks, job == nil && a.lookup.underWay(at):
		return maxCheckWait
	default:
		return withoutJob
	}
}

// reschedule gives an allocation its next turn, after a poll.
func (p *poller) reschedule(req *request, now time.Time) {
	a := req.alloc
	if a.watched == 0 {
		return
	}
	pri, wait := priorityRoutine, p.opts.Interval
	if a.resultAt.IsZero() {
		// Late checks are likeliest while it is young, so back off by its age.
		wait = max(wait, min(4*now.Sub(a.changedAt), rareInterval))
	}
	slowdown := p.slowdown()
	if !a.polled {
		slowdown = 1 + rand.Float64()*(slowdown-1) // Or nodes that started together would poll together for good.
	}
	a.polled, wait = true, time.Duration(float64(wait)*slowdown)
	for _, inst := range a.instances {
		if inst.ignored {
			continue
		}
		pri = min(pri, inst.priority())
		if reason := inst.verdict().reason; reason == reasonNew || reason == reasonPending {
			wait = min(wait, p.opts.Interval)
		}
		if !inst.polled && (req.err == nil || !a.lookup.underWay(now)) {
			wait = 0
		} else if req.err == nil && inst.withheld() && !inst.unsettled.absentSince.IsZero() {
			wait = min(wait, shortSettle)
		}
	}
	// Not while an instance is withheld, which only a poll can end.
	if beyond := int(a.errors) - promptRetries; beyond > 0 && pri == priorityRoutine && wait > 0 && !a.node.isUnreachable() {
		wait = max(wait, min(p.opts.Interval<<min(beyond, 10), maxErrorWait))
	}
	p.enqueue(a, pri, req.began.Add(wait))
}
