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
	// probeShare keeps the requests that time out to a tenth of the budget.
	probeShare = 10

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

	// keepInherited is how long verdicts from before a reload wait for Track.
	keepInherited = time.Minute
)

// request is one poll.
type request struct {
	alloc     *allocation
	number    uint64 // of polls begun before it
	began     time.Time
	probe     bool
	cancel    context.CancelFunc
	abandoned bool

	// Set by the goroutine that makes the request.
	checks   []registry.Check
	err      error
	timedOut bool
	took     time.Duration
}

// Run polls until ctx ends, and returns when its requests have.
func (p *Poller) Run(ctx context.Context) {
	var requests sync.WaitGroup
	defer requests.Wait()
	done := make(chan *request, maxInFlight)
	timer := time.NewTimer(0)
	defer timer.Stop()

	for ctx.Err() == nil {
		req, retryAt := p.begin()
		p.flushLogs()
		if req != nil {
			reqCtx, cancel := context.WithTimeout(ctx, requestTimeout)
			req.cancel = cancel
			requests.Go(func() {
				defer cancel()
				req.checks, req.err = p.opts.Checks(reqCtx, req.alloc.key.namespace, req.alloc.key.id)
				req.took = time.Since(req.began)
				req.timedOut = req.err != nil && req.took >= requestTimeout
				done <- req
			})
			continue
		}
		timer.Stop()
		if !retryAt.IsZero() {
			timer.Reset(time.Until(retryAt))
		}
		select {
		case <-ctx.Done():
		case <-p.wake:
		case <-timer.C:
		case req := <-done:
			if ctx.Err() != nil {
				return
			}
			if keys := p.finish(req); len(keys) > 0 {
				p.opts.Changed(keys)
			}
		}
	}
}

// begin returns the request to make now, or else when to ask again: the zero
// time if only Track or the end of a request can bring one.
func (p *Poller) begin() (*request, time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if p.inherited != nil && now.Sub(p.inheritedAt) > keepInherited {
		p.inherited = nil
	}
	if now.Before(p.nextStart) {
		return nil, p.nextStart
	}

	a, at := p.nextDue(now)
	if len(p.requests) == maxInFlight {
		if a != nil {
			at = p.abandonOldest(now)
		}
		return nil, at
	}
	if !p.probing && p.unresponsive.Len() > 0 {
		if now.Before(p.nextProbe) {
			at = registry.Earlier(at, p.nextProbe)
		} else if probe := p.probeTarget(); probe != nil {
			a = probe
		}
	}
	if a == nil {
		return nil, at
	}

	req := &request{alloc: a, number: p.stats.Polls, began: now, probe: a.node.unresponsive != nil}
	p.warnIfLate(req)
	a.moveTo(nil)
	a.inFlight, a.node.busy = true, true
	p.probing = p.probing || req.probe
	p.requests = append(p.requests, req)
	p.stats.Polls++
	// A timer that fires a little late does not cost budget.
	if earliest := now.Add(-p.spacing() / 2); p.nextStart.Before(earliest) {
		p.nextStart = now
	}
	p.nextStart = p.nextStart.Add(p.spacing())
	return req, time.Time{}
}

func (p *Poller) spacing() time.Duration { return time.Second / time.Duration(p.opts.Rate) }

// abandonOldest cancels the oldest request if it seems to hang, or returns when it will seem to.
func (p *Poller) abandonOldest(now time.Time) time.Time {
	if p.unresponsive.Len() >= maxUnresponsive {
		return time.Time{}
	}
	req := p.requests[slices.IndexFunc(p.requests, func(r *request) bool { return !r.probe })]
	if at := req.began.Add(max(minAbandonAfter, 4*p.latency)); now.Before(at) {
		return at
	}
	req.abandoned = true
	req.cancel()
	return time.Time{}
}

func (p *Poller) warnIfLate(req *request) {
	a, now := req.alloc, req.began
	late := now.Sub(a.due)
	if late <= maxDelay || a.age == nil || req.probe || a.due.Before(a.node.recoveredAt) {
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
	p.logLater(p.opts.Log.Warningf, "Health results are up to %s old: polling %d allocations every %s takes %.0f requests a second, "+
		"the limit is %d, and Nomad answers in %s. Raise INTERVAL or RATE of the health option",
		p.oldestResult(now).Round(time.Second), p.byAge.Len(), p.opts.Interval, needed, p.opts.Rate,
		p.latency.Round(time.Millisecond))
}

// logLater keeps a slow log from holding up those who wait for mu.
func (p *Poller) logLater(logf func(string, ...any), format string, args ...any) {
	p.logs = append(p.logs, func() { logf(format, args...) })
}

func (p *Poller) flushLogs() {
	for _, write := range p.logs {
		write()
	}
	p.logs = nil
}
