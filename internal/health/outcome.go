package health

import (
	"maps"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// finish applies the outcome of a request and returns the services that it changed.
func (p *Poller) finish(req *request) []registry.Key {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	a, n := req.alloc, req.alloc.node
	p.requests = slices.DeleteFunc(p.requests, func(r *request) bool { return r == req })
	p.probing = p.probing && !req.probe
	a.inFlight, n.busy = false, false

	switch {
	case req.err == nil:
		p.latency += (req.took - p.latency) / 8
		p.nodeAnswered(n, now)
		p.applyResults(req, now)
	case req.timedOut:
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

	keys := slices.Collect(maps.Keys(p.changed))
	clear(p.changed)
	return keys
}

func (p *Poller) nodeAnswered(n *node, now time.Time) {
	if n.unresponsive != nil {
		p.markResponsive(n)
		n.recoveredAt = now
	}
	if n.timedOut {
		n.timedOut = false
		p.logLater(p.opts.Log.Infof, "Requests for the checks on node %q no longer time out", n.id)
	}
}

// nodeTimedOut counts as a failed poll for all on the node, which cannot each be tried.
func (p *Poller) nodeTimedOut(req *request, now time.Time) {
	n := req.alloc.node
	p.stats.Failures++
	p.markUnresponsive(n)
	p.nextProbe = req.began.Add(probeShare * p.spacing())
	if !n.timedOut {
		n.timedOut = true
		p.logLater(p.opts.Log.Warningf, "No check results from node %q within %s. Its last results hold for %s; instances without one are served",
			n.id, requestTimeout, keepResult)
	}
	for a := range n.allocs {
		p.applyFailedPoll(a, req, now)
	}
}

func (p *Poller) applyError(req *request, now time.Time) {
	a := req.alloc
	p.stats.Failures++
	p.applyFailedPoll(a, req, now)
	if a.watched == 0 {
		return
	}
	a.errors++
	if a.errors > 1 {
		return
	}
	namespace := a.key.namespace
	p.failing[namespace]++
	if p.failing[namespace] == 1 && now.Sub(p.erredAt[namespace]) >= warnInterval {
		p.erredAt[namespace] = now
		p.logLater(p.opts.Log.Warningf, "Cannot read the checks of allocation %q in namespace %q: %q. If that is a denial, the token lacks read-job. "+
			"Last results hold for %s; instances without one are served", a.key.id, a.key.namespace, req.err.Error(), keepResult)
	}
}

func (p *Poller) applyFailedPoll(a *allocation, req *request, now time.Time) {
	for inst := range a.instances {
		if inst.knownAt <= req.number {
			inst.polled = true
			p.setVerdict(inst, inst.withFailedPoll(now))
		}
	}
}

func (p *Poller) applyResults(req *request, now time.Time) {
	a := req.alloc
	if a.watched == 0 {
		return
	}
	p.clearFailing(a)
	found := join(a, req.checks)
	mayHaveChecks := false
	for inst := range a.instances {
		if inst.ignored {
			continue
		}
		if inst.knownAt <= req.number { // else the results may be older than it
			inst.polled = true
			if results, ok := found[inst]; ok {
				p.setVerdict(inst, inst.withResults(results, req.began))
			} else {
				p.setVerdict(inst, inst.withoutResults(inst.settle(req.checks), req.began))
			}
		}
		mayHaveChecks = mayHaveChecks || !inst.polled || inst.reason != "" || inst.checks == someChecks
	}
	if mayHaveChecks {
		p.resetAge(a, now)
	} else {
		p.clearAge(a)
	}
}

// settle returns how long the instance must show no checks for that to be believed.
func (inst *instance) settle(ofAllocation []registry.Check) time.Duration {
	if len(ofAllocation) == 0 && inst.service.checked[inst.job] > 0 {
		return longSettle
	}
	return shortSettle
}

// reschedule gives an allocation its next turn, after a poll.
func (p *Poller) reschedule(req *request, now time.Time) {
	a := req.alloc
	if a.watched == 0 {
		return
	}
	pri, wait := priorityRoutine, p.opts.Interval
	if a.age == nil {
		// Late checks are likeliest while it is young, so back off by its age.
		wait = max(wait, min(4*now.Sub(a.changedAt), rareInterval))
	}
	for inst := range a.instances {
		if inst.ignored {
			continue
		}
		pri = min(pri, inst.priority())
		if !inst.polled {
			wait = 0
		} else if req.err == nil && inst.reason != "" && !inst.absentSince.IsZero() {
			wait = min(wait, shortSettle)
		}
	}
	// Not while an instance is withheld, which only a poll can end.
	if beyond := a.errors - promptRetries; beyond > 0 && pri == priorityRoutine && wait > 0 {
		wait = max(wait, min(p.opts.Interval<<min(beyond, 10), maxErrorWait))
	}
	p.enqueue(a, pri, req.began.Add(wait))
}
