package peers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/peers/replica"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

const (
	// leaveDelay is about how long a follower stays with a hub that is staler than another.
	// When an outage begins or ends, the hubs notice it some seconds apart.
	leaveDelay = 3 * time.Second
	// snapshotWait is how long a snapshot may take to begin before the follower asks why.
	// A hub that is a second or so behind holds it back.
	snapshotWait = 2 * time.Second
	// maxHeld is the most nodes that a hello lists. A follower with verdicts on more asks for every report.
	maxHeld = 256
)

// The reasons for which a follower leaves a hub that still feeds it.
var (
	errPromoted = errors.New("this peer is to watch Nomad")
	errStaleHub = errors.New("another hub is more current")
	errBehind   = errors.New("its data is older than ours")
	errRewound  = errors.New("the index of Nomad's services went back")
)

// subscription is the feed from one hub.
type subscription struct {
	*follower
	link *link
	// feeds does not change, and has every cluster by name.
	feeds map[string]*feed
	// hubs is the hub's roster, or nil until it has come.
	hubs atomic.Pointer[[]*wire.Hub]

	leave      stopwatch
	leaveAfter time.Duration
	// askAt is when to ask why a snapshot has not begun.
	askAt time.Time
}

// feed is one cluster's part of a subscription.
type feed struct {
	cluster *cluster
	floor   uint64
	decoder *replica.Decoder
	// begun and fed are set by the first chunk of the snapshot, and by the last.
	begun, fed atomic.Bool
}

func (f *follower) subscribe(address string) *subscription {
	s := &subscription{follower: f, feeds: map[string]*feed{}, leaveAfter: jittered(leaveDelay), askAt: time.Now().Add(snapshotWait)}
	hello := f.hello()
	hello.Floors, hello.Held = map[string]uint64{}, &wire.Held{}
	f.eachChecker(func(c *cluster) {
		for _, node := range c.Checker.Held() {
			hello.Held.Nodes = append(hello.Held.Nodes, []byte(node))
		}
	})
	if len(hello.GetHeld().GetNodes()) > maxHeld {
		hello.Held = nil
	}
	for _, c := range f.clusters {
		// A hub with the same share may fill it to the brim.
		status, decoder := c.status(), c.replica.NewDecoder(f.options.Interner, c.Records.Limit()/8*9)
		if !f.rewound[c] {
			hello.Floors[c.Name] = status.Newest
		}
		if c.Selection.Nodes && status.NodesLoaded {
			decoder.KeepNodes()
		}
		s.feeds[c.Name] = &feed{cluster: c, floor: hello.Floors[c.Name], decoder: decoder}
	}
	s.link = &link{group: f.Group, address: address, hello: hello, receive: s.receive, outbox: make(chan *wire.Upstream), began: time.Now()}
	return s
}

// run returns why the peer no longer follows the hub.
func (s *subscription) run(ctx context.Context) error {
	linkCtx, end := context.WithCancelCause(ctx)
	var loops sync.WaitGroup
	loops.Go(func() { end(s.link.run(linkCtx)) })
	// Half of what a hub allows, which leaves room for pings and for delays on the way.
	pace := rate.NewLimiter(upstreamRate/2, wire.MaxUpstream)
	s.eachChecker(func(c *cluster) {
		loops.Go(func() { s.sendReports(linkCtx, c, pace) })
	})
	end(s.supervise(linkCtx))
	loops.Wait()

	err := context.Cause(linkCtx)
	if ctx.Err() == nil {
		s.finish(err)
	}
	return err
}

// isSettled reports whether the home cluster's snapshot has come, or the hub has none that is new enough.
func (s *subscription) isSettled() bool {
	home := s.feeds[s.home().Name]
	return home.fed.Load() || s.hubs.Load() != nil && !home.begun.Load() && time.Since(s.link.began) > snapshotWait
}

func (s *subscription) receive(message *wire.Downstream) error {
	switch {
	case message.GetRoster() != nil:
		hubs := message.GetRoster().GetHubs()
		s.knownHubs.Store(&hubs)
		if s.hubs.Swap(&hubs) == nil {
			s.options.Log.Infof("Following the hub at %s", s.link.address)
			s.eachChecker(func(c *cluster) { c.Checker.SetConnected(true) })
			s.showStatus(hubs)
		}
	case message.GetReport() != nil:
		c, err := s.reportedCluster(message.GetReport())
		if err != nil {
			return err
		}
		c.Checker.Receive(decodeReport(message.GetReport()))
	case message.GetChange() != nil:
		return s.receiveChange(message.GetChange())
	case message.GetMissing() != nil:
		return s.receiveMissing(message.GetMissing())
	}
	return nil
}

func (s *subscription) receiveChange(chunk *wire.Change) error {
	f := s.feeds[chunk.GetCluster()]
	if f == nil {
		return faultf(faultJunk, "it sent a change to the unknown cluster %.80q", chunk.GetCluster())
	}
	f.begun.Store(true)
	memory.Pace()
	update, complete, err := f.decoder.Add(chunk)
	if errors.Is(err, replica.ErrTooLarge) {
		return errors.Join(err, f.cluster.Records.Refuse("the hub's records do not fit, so this server will watch Nomad itself"))
	}
	if err != nil {
		return faultf(faultJunk, "its feed is malformed: %v", err)
	}
	if complete {
		f.cluster.publish(update, nil)
		f.fed.Store(true)
	}
	return nil
}

func (s *subscription) showStatus(hubs []*wire.Hub) {
	s.setStatus(Status{Role: Follower, Hub: s.link.address, Lag: s.link.lag(), Hubs: len(hubs)})
}

// supervise returns a reason to leave the hub, or nil when ctx ends.
func (s *subscription) supervise(ctx context.Context) error {
	ticks := time.NewTicker(tick)
	defer ticks.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks.C:
		}
		hubs := s.hubs.Load()
		if hubs == nil {
			continue
		}
		s.showStatus(*hubs)
		// A new hub should start from the newest data there is.
		if s.isSettled() && s.shouldWatch(ctx, *hubs, true) {
			return errPromoted
		}
		if s.hasBetterHub(ctx, *hubs) {
			return errStaleHub
		}
		err := s.checkSnapshots(ctx, *hubs)
		if err != nil {
			return err
		}
	}
}

// hasBetterHub reports whether a hub that we can reach has long been less stale than ours.
func (s *subscription) hasBetterHub(ctx context.Context, hubs []*wire.Hub) bool {
	ours := findHub(hubs, s.link.address).GetStaleClusters()
	var best *wire.Hub
	if ours > 0 {
		best = findHub(hubs, shuffledAddresses(hubs)[0])
	}
	if !s.leave.held(best != nil && best.GetStaleClusters() < ours, s.leaveAfter) {
		return false
	}
	s.leave = stopwatch{}
	known, _ := s.ask(ctx, best.GetAddress())
	return findHub(known, best.GetAddress()) != nil
}

// checkSnapshots finds out why a hub that calls itself current holds a snapshot back. Either
// it is behind and does not know, or Nomad has gone back to before our data.
func (s *subscription) checkSnapshots(ctx context.Context, hubs []*wire.Hub) error {
	if time.Now().Before(s.askAt) {
		return nil
	}
	s.askAt = time.Now().Add(probePeriod + s.directory.position(hubs).delay())
	ours := findHub(hubs, s.link.address)
	for _, f := range s.feeds {
		if f.begun.Load() || f.floor == 0 || ours.GetState() != wire.Hub_CURRENT {
			continue
		}
		index, err := s.leaderIndex(ctx, f.cluster)
		switch {
		case err != nil || f.begun.Load():
		case index < f.floor:
			s.rewound[f.cluster] = true
			return errRewound
		case ours.GetStaleClusters() == 0 && len(hubs) > 1 && time.Since(s.link.began) > silenceLimit:
			return errBehind
		}
	}
	return nil
}

// finish deals with the end of the subscription, when nothing else runs any more.
func (s *subscription) finish(err error) {
	s.noteEnd(s.link.address, err)
	if errors.Is(err, replica.ErrTooLarge) {
		s.election.stayUntil = time.Now().Add(stayDelay)
	}
	if s.hubs.Load() == nil || errors.Is(err, errPromoted) {
		return
	}
	cause := fmt.Sprintf("left the hub at %s: %.300q", s.link.address, err)
	s.options.Log.Infof("Looking for a hub, having %s", cause)
	s.eachChecker(func(c *cluster) { c.Checker.SetConnected(false) })
	since := time.Now()
	if errors.Is(err, errSilent) {
		since = s.link.lastHeard()
	}
	for _, f := range s.feeds {
		f.cluster.staleUnlessFed(since, cause)
		if f.fed.Load() {
			delete(s.rewound, f.cluster)
		}
	}
}

// sendReports passes on the verdicts on this peer's own node. Changes that come faster than the pace are merged.
func (s *subscription) sendReports(ctx context.Context, c *cluster, pace *rate.Limiter) {
	for report := range c.Checker.Reports(ctx) {
		if report.Node == "" || report.Node != s.self.GetNode() {
			continue // It is left from our time as a hub.
		}
		message := &wire.Upstream{Report: s.encodeReport(c, report)}
		if pace.WaitN(ctx, cost(message)) != nil {
			return
		}
		select {
		case s.link.outbox <- message:
		case <-ctx.Done():
		}
	}
}
