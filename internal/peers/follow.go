package peers

import (
	"context"
	"errors"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

const (
	// minSearchPause and maxSearchPause bound the pause between searches, which grows with the rank.
	minSearchPause = 250 * time.Millisecond
	maxSearchPause = 4 * time.Second
	// firstSampleWait is how long a peer that knows no other waits for Nomad to name some.
	firstSampleWait = 2 * time.Second
	// nomadLimit is for a request that only tries Nomad.
	nomadLimit = 2 * time.Second
)

// follow keeps the clusters fed by one hub after another. It returns when the peer must watch Nomad itself.
func (g *Group) follow(ctx context.Context) {
	g.election.restart()
	g.setStatus(Status{Role: Searching})
	for _, c := range g.clusters {
		c.staleUnlessFed(time.Now(), "no hub has sent its data yet")
	}
	if len(*g.knownHubs.Load()) == 0 {
		g.awaitPeers(ctx)
	}
	f := follower{Group: g, rewound: map[*cluster]bool{}}
	for last := ""; ctx.Err() == nil; {
		g.election.vacancy.held(true, 0) // The wait for a hub runs while we search.
		found := g.search(ctx, last)
		began, hasServed := time.Now(), false
		if found.hub != "" {
			last = found.hub
			s := f.subscribe(found.hub)
			err := s.run(ctx)
			if errors.Is(err, errPromoted) {
				return
			}
			hasServed = s.isSettled()
			g.setStatus(Status{Role: Searching})
		}
		g.election.crowded = !hasServed && (found.isCrowded() || g.election.crowded && found.reachedPeer)
		if hasServed && time.Since(began) > snapshotWait {
			continue
		}
		// A hub that fails us at once, or before its snapshot is through, is no better than none.
		if g.shouldWatch(ctx, nil, found.reachedPeer) {
			return
		}
		g.pause(ctx, len(found.named) == 0)
	}
}

// awaitPeers waits a little for what a search needs: a secret, and somebody to ask.
func (g *Group) awaitPeers(ctx context.Context) {
	g.directory.resample(time.Second)
	ctx, cancel := context.WithTimeout(ctx, firstSampleWait)
	defer cancel()
	best, _ := g.directory.rankings()
	if !best.has(g.self.GetAddress()) {
		g.directory.sampled.Wait(ctx)
	}
	select {
	case <-g.secrets.Loaded():
	case <-ctx.Done():
	}
}

// pause waits between two searches.
func (g *Group) pause(ctx context.Context, foundNone bool) {
	place := g.directory.position(nil)
	delay := place.delay()
	if foundNone {
		g.directory.resample(max(delay/2, time.Second))
	}
	pause := max(delay/8, minSearchPause)
	if !g.home().status().Loaded {
		pause = min(pause, max(maxEmptyDelay/4, place.turn()/2))
	}
	if g.election.isQueuing(place) {
		pause = maxSearchPause // Thousands may be calling.
	}
	g.directory.sampled.WaitUntil(ctx, time.Now().Add(jittered(min(pause, maxSearchPause))))
}

// shouldWatch hurries a peer that has no data, unless it reaches another: then the ranks will soon give a hub.
func (g *Group) shouldWatch(ctx context.Context, hubs []*wire.Hub, reachesPeer bool) bool {
	return g.election.shouldWatch(g.directory.position(hubs), reachesPeer || g.home().status().Loaded, func() bool {
		_, err := g.leaderIndex(ctx, g.home())
		return err == nil
	})
}

func (g *Group) leaderIndex(ctx context.Context, c *cluster) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, nomadLimit)
	defer cancel()
	readable := g.options.Service
	if c != g.home() {
		readable = c.records().AnyKey()
	}
	return c.LeaderIndex(ctx, readable)
}

// follower is what a peer remembers from one hub to the next.
type follower struct {
	*Group
	// rewound holds the clusters whose data is newer than Nomad's own, so that any snapshot will do.
	rewound map[*cluster]bool
}
