package health

import (
	"math"
	"time"
)

const (
	// clusterRates caps what all peers together ask of the servers, as a multiple of Rate.
	// Each has its part by the nodes and the registrations that it polls, so they need not agree on anything.
	clusterRates = 20
	// firstRequests are what a new allocation needs. They come on top, as they follow changes and not time.
	firstRequests = 4
	// spareRequests may be saved up for sudden need, besides as many as the allocations began with.
	spareRequests = 16
	// probeShare keeps the requests that time out to a tenth of the budget.
	probeShare = 10
)

// allowance is a token bucket for a poller's part of the cluster's cap.
type allowance struct {
	allowed  float64
	filledAt time.Time
}

// share returns the poller's part of the cap, in requests a second. It is infinite where Rate is the tighter limit.
func (p *poller) share() float64 {
	m, rate := p.monitor, float64(p.opts.Rate)
	part := func(own, all int) float64 { return float64(max(own, 1)) / float64(max(all, 1)) }
	// By nodes alone a full node would wait without bound. By registrations alone, a large job without checks would slow all others.
	share := clusterRates * rate * (part(len(p.nodes), len(m.nodes)) + part(p.instances, m.registrations)) / 2
	if !p.opts.Shared || p != m.pollers[0] || share >= 2*rate {
		return math.Inf(1)
	}
	return share
}

// nextAllowed returns when the cap allows another request.
func (p *poller) nextAllowed(now time.Time) time.Time {
	share, most := p.share(), float64(spareRequests+firstRequests*p.stats.Allocations)
	if math.IsInf(share, 1) {
		p.allowance = allowance{most, now}
		return now
	}
	p.allowance = allowance{min(p.allowed+share*now.Sub(p.filledAt).Seconds(), most), now}
	return now.Add(time.Duration(math.Ceil((1 - p.allowed) / share * float64(time.Second))))
}

// slowdown returns by how much routine polls are drawn out, so that they leave half of the share for what is urgent.
func (p *poller) slowdown() float64 {
	checked := p.byAge.Len()
	needed := float64(checked)/p.opts.Interval.Seconds() + float64(p.stats.Allocations-checked)/rareInterval.Seconds()
	return max(needed/(p.share()/2), 1)
}

// probeGap is the least time between two polls of unresponsive nodes, which get at most a quarter of the share.
func (p *poller) probeGap() time.Duration {
	return max(probeShare*p.spacing(), time.Duration(4/p.share()*float64(time.Second)))
}
