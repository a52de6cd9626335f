package hostnames

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	// maxInFlight bounds the look-ups, and so the sockets, open at once.
	maxInFlight = 128
	// keepUnclaimed is how long names from before a reload wait for Track.
	keepUnclaimed = 30 * time.Second
)

// lookup is one attempt to refresh a family.
type lookup struct {
	family *family
	began  time.Time
	answer answer
	err    error
}

// Run refreshes names until ctx ends, and returns when its look-ups have.
func (r *Resolver) Run(ctx context.Context) {
	var lookups sync.WaitGroup
	defer lookups.Wait()
	done := make(chan lookup, maxInFlight)
	inFlight := 0

	for ctx.Err() == nil {
		r.mu.Lock()
		now := time.Now()
		wakeAt := r.unclaimedUntil
		for inFlight < maxInFlight && r.queue.Len() > 0 {
			f, _ := r.queue.Min()
			if f.due.After(now) {
				wakeAt = registry.Earlier(wakeAt, f.due)
				break
			}
			r.queue.Delete(f)
			lookupCtx, cancel := context.WithCancel(ctx)
			f.cancel = cancel
			inFlight++
			lookups.Go(func() {
				defer cancel()
				ans, err := r.resolve(lookupCtx, f.name.host, f.qtype)
				done <- lookup{f, now, ans, err}
				r.wake.Send()
			})
		}
		r.mu.Unlock()

		if !r.wake.WaitUntil(ctx, wakeAt) {
			return
		}
		var ended []lookup
		for len(done) > 0 {
			ended = append(ended, <-done)
		}
		inFlight -= len(ended)
		r.update(ended)
	}
}

// update applies the look-ups that have ended, and reports all that has changed
// since it last ran.
func (r *Resolver) update(ended []lookup) {
	r.mu.Lock()
	now := time.Now()
	for _, l := range ended {
		r.apply(l, now)
	}
	if !r.unclaimedUntil.IsZero() && !now.Before(r.unclaimedUntil) {
		r.unclaimedUntil = time.Time{}
		r.dropUnclaimed()
	}
	r.shareFreedMemory()
	keys, warnings := slices.Collect(maps.Keys(r.changed)), r.warnings
	r.changed, r.warnings = map[registry.Key]struct{}{}, nil
	r.mu.Unlock()

	for _, warning := range warnings {
		r.opts.Log.Warningf("%s", warning)
	}
	if len(keys) > 0 {
		r.opts.Changed(keys)
	}
}

func (r *Resolver) apply(l lookup, now time.Time) {
	f, n := l.family, l.family.name
	f.cancel = nil
	if len(n.uses) == 0 {
		return
	}
	if l.err != nil {
		r.applyError(l, now)
	} else {
		r.applyAnswer(l, now)
	}
	if result := n.merge(); !n.result.renew(result) {
		if result.State == Resolved && len(result.Addrs) == 0 {
			r.warnf("Hostname %q has no address", n.host)
		}
		r.setResult(n, result)
	}
}

func (r *Resolver) applyError(l lookup, now time.Time) {
	f := l.family
	r.stats.Failures++
	if !f.failing && !f.other().failing {
		r.warnf("Cannot resolve %s %q: %v. Its last addresses, if any, are kept", dns.TypeToString[f.qtype], f.name.host, l.err)
	}
	f.failing = true
	r.schedule(f, now.Add(f.backOff()))
}

func (r *Resolver) applyAnswer(l lookup, now time.Time) {
	f, other := l.family, l.family.other()
	lost := len(f.addrs) > 0 && len(l.answer.addrs) == 0
	if lost && !l.answer.missing && !f.emptyOnce {
		// Unlike NXDOMAIN, an empty answer is also what a confused server gives.
		f.emptyOnce = true
		r.schedule(f, now.Add(minTTL))
		return
	}
	gained := len(f.addrs) == 0 && len(l.answer.addrs) > 0 && f.missing
	ttl := min(max(l.answer.ttl, minTTL), maxTTL)
	share := max(r.addressBudget()/max(r.references, 1), minAddresses)
	// A copy, lest the addresses that were cut off stay in memory.
	addrs := slices.Clone(l.answer.addrs[:min(len(l.answer.addrs), share)])
	f.observed = observed{addrs: addrs, expires: l.began.Add(ttl), answered: true, missing: l.answer.missing}

	// Some servers say NXDOMAIN for a type that they merely lack (RFC 4074), so
	// it speaks for the whole name only if this type had addresses.
	if lost && f.missing {
		other.addrs = nil
	}
	if (lost || gained) && other.cancel == nil {
		other.retry = 0
		r.schedule(other, now)
	}
	if len(f.addrs) == 0 {
		r.schedule(f, now.Add(f.backOff()))
		return
	}
	f.retry = 0
	r.schedule(f, f.expires)
}
