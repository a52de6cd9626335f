package health

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	maxInFlight    = 4
	requestTimeout = 2 * time.Second

	// When every slot is taken and work is due, a request that has run for
	// minAbandonAfter, and several times the usual, is abandoned: its node is unresponsive.
	minAbandonAfter = 250 * time.Millisecond
	// Nomad counts an abandoned request against our 100 connections until the
	// node is cut off, so none is abandoned beyond maxUnresponsive.
	maxUnresponsive = 16

	// rareInterval is the longest between polls of an allocation without checks,
	// which can gain one in an update that changes no registration.
	rareInterval = 5 * time.Minute

	// After promptRetries errors in a row, as from a token without read-job, an
	// allocation's wait doubles up to maxErrorWait.
	promptRetries = 3
	maxErrorWait  = time.Minute

	// maxDelay is how long a poll may wait for its turn before the budget counts as short.
	maxDelay     = time.Second
	warnInterval = 10 * time.Minute
)

// requestKind says what a request is for.
type requestKind uint8

const (
	routinePoll requestKind = iota
	// probe is a poll of an unresponsive node.
	probe
	jobLookup
	endLookup
)

// request is one poll or lookup.
type request struct {
	kind      requestKind
	alloc     *allocation
	namespace string
	number    uint64 // of polls begun before it
	began     time.Time
	cancel    context.CancelFunc
	abandoned bool

	// Set by the goroutine that makes the request.
	checks []registry.Check
	blocks []registry.ServiceBlock
	ended  bool
	err    error
	took   time.Duration
}

func (r *request) isLookup() bool { return r.kind == jobLookup || r.kind == endLookup }

// run makes requests until ctx ends, and returns when they have.
func (p *poller) run(ctx context.Context) {
	var requests sync.WaitGroup
	defer requests.Wait()
	for ctx.Err() == nil {
		p.monitor.mu.Lock()
		req, retryAt := p.next(time.Now())
		if req != nil {
			p.begin(ctx, req, &requests)
		}
		p.monitor.mu.Unlock()
		if req == nil {
			p.wake.WaitUntil(ctx, retryAt)
		}
	}
}

// next returns the request to make now, or else when to ask again: the zero
// time if only a change or the end of a request can bring one.
func (p *poller) next(now time.Time) (*request, time.Time) {
	if now.Before(p.nextStart) {
		return nil, p.nextStart
	}
	if at := p.nextAllowed(now); at.After(now) {
		return nil, at
	}
	a, at := p.nextDue(now)
	if len(p.requests) == maxInFlight {
		if a != nil {
			at = p.abandonOldest(now)
		}
		return nil, at
	}
	if req := p.nextLookup(); req != nil {
		return req, time.Time{}
	}
	probing := slices.ContainsFunc(p.requests, func(r *request) bool { return r.kind == probe })
	if !probing && p.unresponsive.Len() > 0 {
		if now.Before(p.nextProbe) {
			at = registry.Earlier(at, p.nextProbe)
		} else if target := p.probeTarget(); target != nil {
			return &request{kind: probe, alloc: target}, time.Time{}
		}
	}
	if a == nil {
		return nil, at
	}
	p.warnIfLate(a, now)
	return &request{kind: routinePoll, alloc: a}, time.Time{}
}

// begin charges a request to the budget and sends it.
func (p *poller) begin(ctx context.Context, req *request, requests *sync.WaitGroup) {
	a, now := req.alloc, time.Now()
	req.namespace, req.number, req.began = a.namespace(), p.stats.Polls, now
	p.requests = append(p.requests, req)
	// A timer that fires a little late does not cost budget.
	if p.nextStart.Before(now.Add(-p.spacing() / 2)) {
		p.nextStart = now
	}
	p.nextStart = p.nextStart.Add(p.spacing())
	p.allowed--

	timeout := lookupTimeout
	if !req.isLookup() {
		timeout = requestTimeout
		a.moveTo(nil)
		a.inFlight, a.node.busy = true, true
		p.stats.Polls++
	}
	requestCtx, cancel := context.WithTimeout(ctx, timeout)
	req.cancel = cancel
	requests.Go(func() {
		defer cancel()
		p.send(requestCtx, req)
		if ctx.Err() == nil {
			p.finish(req)
		}
	})
}

func (p *poller) send(ctx context.Context, req *request) {
	switch req.kind {
	case jobLookup:
		req.blocks, req.err = p.opts.Nomad.ServiceBlocks(ctx, req.namespace, req.alloc.id)
	case endLookup:
		req.ended, req.err = p.opts.Nomad.AllocationEnded(ctx, req.namespace, req.alloc.id)
	default:
		req.checks, req.err = p.reader.Checks(ctx, req.namespace, req.alloc.id)
	}
	req.took = time.Since(req.began)
}

func (p *poller) spacing() time.Duration { return time.Second / time.Duration(p.opts.Rate) }

// abandonOldest cancels the oldest poll if it seems to hang, or returns when it will seem to.
func (p *poller) abandonOldest(now time.Time) time.Time {
	if p.unresponsive.Len() >= maxUnresponsive {
		return time.Time{}
	}
	req := p.requests[slices.IndexFunc(p.requests, func(r *request) bool { return r.kind == routinePoll })]
	if at := req.began.Add(max(minAbandonAfter, 4*p.latency)); now.Before(at) {
		return at
	}
	req.abandoned = true
	req.cancel()
	return time.Time{}
}

func (p *poller) warnIfLate(a *allocation, now time.Time) {
	late := now.Sub(a.due)
	if late <= maxDelay || a.resultAt.IsZero() || a.due.Before(a.node.recoveredAt) {
		return
	}
	// A burst of new allocations makes a few polls late even within the budget.
	needed := float64(p.byAge.Len()) / p.opts.Interval.Seconds()
	if needed <= float64(p.opts.Rate) && late <= p.opts.Interval {
		return
	}
	if !p.warnedAt.IsZero() && now.Sub(p.warnedAt) < warnInterval {
		return
	}
	p.warnedAt = now
	p.monitor.logLater(p.opts.Log.Warningf, "Health results are up to %s old: polling %d allocations every %s takes %.0f requests a second, "+
		"the limit is %d, and Nomad answers in %s. Raise INTERVAL or RATE of the health option",
		p.oldestResult(now).Round(time.Second), p.byAge.Len(), p.opts.Interval, needed, p.opts.Rate,
		p.latency.Round(time.Millisecond))
}
