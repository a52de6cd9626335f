package health

import (
	"slices"
	"time"
)

const (
	// lookupTimeout is longer than a poll's, since the leader sends a whole job.
	lookupTimeout = 5 * time.Second
	// maxLookupWait is how long a verdict waits for a lookup, queueing included.
	maxLookupWait = 10 * time.Second
	// lookupRetry is the wait after a lookup that settled nothing. It doubles up to rareInterval.
	lookupRetry = 15 * time.Second
)

// lookup is what the servers are asked about an allocation when its polls leave
// something open: what its job declares, or whether it has ended.
type lookup struct {
	kind requestKind
	// askedAt is set until the reply.
	askedAt time.Time
	retryAt time.Time
	retry   time.Duration
	// awaited is set if a verdict may depend on the reply.
	awaited bool

	ended bool
	job   *job
	// checkIDs stands for the results that the job was read for.
	checkIDs uint64
}

// underWay reports whether a reply is worth waiting for. It may be called on nil.
func (l *lookup) underWay(now time.Time) bool {
	return l != nil && !l.askedAt.IsZero() && now.Sub(l.askedAt) < maxLookupWait
}

// knownJob returns nil unless the job has been read.
func (a *allocation) knownJob() *job {
	if a.lookup == nil {
		return nil
	}
	return a.lookup.job
}

// forgetJobWithout drops a job that an update must have replaced.
func (p *poller) forgetJobWithout(a *allocation, inst *instance) {
	if declared := a.knownJob(); declared != nil && len(declared.blocksOf(inst)) == 0 {
		p.setJob(a, nil)
	}
}

// job is readJob for a verdict.
func (p *poller) job(a *allocation, results *join, now time.Time) *job {
	declared := p.readJob(a, results, now)
	a.lookup.awaited = declared == nil
	return declared
}

// readJob returns the job that the results came from, or else asks for it and returns nil.
func (p *poller) readJob(a *allocation, results *join, now time.Time) *job {
	if a.lookup != nil && a.lookup.job != nil && a.lookup.checkIDs == results.checkIDs() {
		return a.lookup.job
	}
	if p.ask(a, jobLookup, now) {
		p.setJob(a, nil)
		a.lookup.checkIDs = results.checkIDs()
	}
	return nil
}

// hasEnded reports whether the leader has said so, and otherwise asks it.
func (p *poller) hasEnded(a *allocation, now time.Time) bool {
	if a.lookup != nil && a.lookup.ended {
		return true
	}
	p.ask(a, endLookup, now)
	a.lookup.awaited = true
	return false
}

// ask queues a lookup, unless the allocation has one queued or one has just failed.
func (p *poller) ask(a *allocation, kind requestKind, now time.Time) bool {
	if a.lookup == nil {
		a.lookup = &lookup{}
	}
	l := a.lookup
	if !l.askedAt.IsZero() || now.Before(l.retryAt) {
		return false
	}
	l.kind, l.askedAt = kind, now
	p.lookups = append(p.lookups, a)
	return true
}

// nextLookup allows one at a time, which bounds the memory that jobs take.
func (p *poller) nextLookup() *request {
	for len(p.lookups) > 0 && !slices.ContainsFunc(p.requests, (*request).isLookup) {
		a := p.lookups[0]
		p.lookups[0], p.lookups = nil, p.lookups[1:]
		if a.watched > 0 {
			return &request{kind: a.lookup.kind, alloc: a}
		}
		a.lookup.askedAt = time.Time{}
	}
	return nil
}

// applyLookup notes the reply, and has the allocation polled again if a verdict waits for that.
func (p *poller) applyLookup(req *request, now time.Time) {
	a, l := req.alloc, req.alloc.lookup
	l.askedAt = time.Time{}
	if a.watched == 0 {
		return
	}
	if req.err == nil && req.kind == jobLookup && !p.setJob(a, newJob(req.blocks)) {
		req.err = p.opts.Memory.Refuse("the job of allocation %q is not kept", a.id)
	}
	switch {
	case req.err == nil && req.kind == jobLookup:
		l.retry = 0
	case req.err == nil && req.ended:
		l.ended = true
	default:
		l.retry = min(max(2*l.retry, lookupRetry), rareInterval)
		l.retryAt = now.Add(l.retry)
	}
	if req.err != nil && req.kind == jobLookup {
		p.warnOfNamespace(req, now, "Cannot read the job of allocation %q in namespace %q: %q. "+
			"Without it, ambiguous check results count as unread, and its checks cannot be run in Nomad's place")
	}
	if l.awaited {
		l.awaited = false
		p.expedite(a, priorityRoutine, now)
	}
}
