package peers

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// unrecordedGap is how often a hub samples the peers, if its record set leaves them out.
	unrecordedGap = 10 * time.Second
	// secretsPeriod is how often a hub reads key_variable. Its followers learn of a change from it.
	secretsPeriod = 15 * time.Second
	// gapPerFollower is about ten times what it takes to send a follower something.
	gapPerFollower = 400 * time.Microsecond
	maxGap         = 250 * time.Millisecond
)

// hub is a peer for as long as it watches Nomad, whether or not anybody follows it.
type hub struct {
	*Group
	// done is closed when it steps down.
	done    <-chan struct{}
	began   time.Time
	sendLog *sendLog
	// snapshots has an entry for each that is being sent. Other followers wait their turn, or for an invitation to share one.
	snapshots   chan struct{}
	invitations map[*cluster]chan *recipient
	// state is a wire.Hub_State. It goes by this hub's own watch, and not by the status that it started from.
	state atomic.Int32
	// wake makes it act before the next tick.
	wake wait.Signal

	// mu guards the rest, and is held while what they say is put into the send log.
	mu          sync.Mutex
	roster      *wire.Roster
	sessions    map[*session]bool
	mesh        mesh
	presence    presence
	reports     map[reportKey]*heldReport
	reportBytes int
	coverage    coverage
	tidiedAt    time.Time
	// turnedAway has the time of each peer's last refusal, for as many as make a crowd.
	turnedAway map[string]time.Time
	// missing has the last such list of each cluster, for the followers to come.
	missing map[*cluster]wire.Encoded
}

// runAsHub watches Nomad and serves the followers, until the peer is no longer needed for that.
func (g *Group) runAsHub(ctx context.Context) {
	var loops sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	h := &hub{
		Group: g, done: ctx.Done(), began: time.Now(), sendLog: newSendLog(),
		snapshots: make(chan struct{}, divide(g.share).snapshots), invitations: map[*cluster]chan *recipient{}, wake: wait.NewSignal(),
		sessions: map[*session]bool{}, mesh: newMesh(), presence: newPresence(g.self), reports: map[reportKey]*heldReport{},
		turnedAway: map[string]time.Time{}, missing: map[*cluster]wire.Encoded{},
	}
	g.election.restart()
	g.logWatching()
	for _, c := range g.clusters {
		h.invitations[c] = make(chan *recipient)
		loops.Go(func() { h.watch(ctx, c) })
		if c.Missing != nil {
			loops.Go(func() { h.relayMissing(ctx, c) })
		}
	}
	g.eachChecker(func(c *cluster) {
		loops.Go(func() { h.relayOwnReports(ctx, c) })
	})
	h.mesh.want(*g.knownHubs.Load())
	h.refresh()
	g.hub.Store(h)

	h.supervise(ctx, &loops)

	g.hub.Store(nil)
	cancel()
	loops.Wait()
	g.options.Memory.SetUsed(0)
	g.eachChecker(func(c *cluster) {
		c.Checker.Cover(nil, nil)
		c.Checker.SetConnected(false)
	})
}

func (g *Group) logWatching() {
	ranking, _ := g.directory.rankings()
	switch address := g.self.GetAddress(); {
	case ranking.has(address):
		rank, _, _ := ranking.find(address)
		g.options.Log.Infof("Watching Nomad, as the peer of rank %d", rank+1)
	case address == "":
		g.options.Log.Infof("Watching Nomad, for want of a hub")
	default:
		g.options.Log.Infof("Watching Nomad, for want of a hub. No instance of %q is registered at %s so far, "+
			"and other peers find this one only once that is so", g.options.Service.Service, address)
	}
}

func (h *hub) watch(ctx context.Context, c *cluster) {
	c.cancelStale()
	seed := c.records().Dump()
	// The watch sets these anew, and so tells when it has synced or met trouble of its own.
	wasSynced := seed.Status.Synced
	seed.Status.Synced, seed.Status.Problem = false, ""
	c.Watch(seed).Run(ctx, func(update registry.Update) {
		if c == h.home() {
			h.state.Store(int32(stateOf(update.Status)))
		}
		update.Status.Synced = update.Status.Synced || wasSynced
		c.publish(update, func() { h.announce(c, update) })
	})
}

func stateOf(status registry.Status) wire.Hub_State {
	switch {
	case status.Problem != "":
		return wire.Hub_TROUBLED
	case status.Synced && isCurrent(status):
		return wire.Hub_CURRENT
	default:
		return wire.Hub_LOADING
	}
}

// announce is called with the cluster's lock held, before the update is applied.
func (h *hub) announce(c *cluster, update registry.Update) {
	if !c.replica.Status().Loaded {
		h.sendLog.append(&wire.Downstream{}, 0) // Every follower still waits for a snapshot.
		return
	}
	// A list that runs ahead of its change would cost each follower a message just before that change.
	listed := c.replica.Status()
	listed.Index = update.Status.Index
	if len(update.Services) == 0 && len(update.Nodes) == 0 && listed.Equal(&update.Status) {
		return
	}
	for chunk := range c.replica.Diff(c.Name, update) {
		h.sendLog.appendPaced(item{message: wire.Encoded(slices.Clone(chunk)), to: followers, cluster: c}, 0)
	}
}

// passOn lets the news of peers pile up for a moment, or that of thousands would leave the hub no time
// for anything else. The caller holds mu.
func (h *hub) passOn(news item) {
	h.sendLog.appendPaced(news, min(time.Duration(h.presence.followers)*gapPerFollower, maxGap))
}

func (h *hub) supervise(ctx context.Context, loops *sync.WaitGroup) {
	ticks := time.NewTicker(tick)
	defer ticks.Stop()
	var secretsAge stopwatch
	for {
		self, place := h.refresh()
		reason := h.election.shouldStop(place, self.GetState())
		if reason != "" {
			h.options.Log.Infof("This peer stops watching Nomad: %s", reason)
			return
		}
		for _, address := range h.addressesToLink(place) {
			loops.Go(func() { h.linkTo(ctx, address) })
		}
		h.shareNodes(place)
		if !h.directory.isRecorded() {
			h.directory.resample(unrecordedGap)
		}
		if secretsAge.held(h.Status().Role == Hub || place.rank < place.hubs, secretsPeriod) {
			secretsAge = stopwatch{}
			h.secrets.Reread()
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		case <-h.wake:
		}
	}
}

// describeSelf says how well this hub follows Nomad.
func (h *hub) describeSelf() *wire.Hub {
	self := &wire.Hub{Address: h.self.GetAddress(), State: wire.Hub_State(h.state.Load())}
	for _, c := range h.clusters {
		if !isCurrent(c.status()) {
			self.StaleClusters++
		}
	}
	return self
}

// refresh brings the roster and the status up to date.
func (h *hub) refresh() (*wire.Hub, position) {
	self, limits := h.describeSelf(), h.limits()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.keepWithin(limits)
	self.Full, self.Crowded = limits.isNearlyFull(h.presence.followers), h.isCrowded(limits)
	hubs := slices.Collect(maps.Values(h.mesh.linked))
	if self.GetAddress() != "" {
		hubs = append(hubs, self)
	}
	slices.SortFunc(hubs, func(a, b *wire.Hub) int { return cmp.Compare(a.GetAddress(), b.GetAddress()) })
	roster := &wire.Roster{Hubs: hubs, Secrets: h.secrets.IDs()}
	if !proto.Equal(roster, h.roster) {
		h.roster = roster
		h.knownHubs.Store(&hubs)
		h.sendLog.append(&wire.Downstream{Roster: roster}, everyone)
	}

	status := Status{Role: Hub, Hubs: len(h.mesh.linked) + 1, Followers: h.presence.followers}
	if len(h.sessions) == 0 && len(h.mesh.linked) == 0 {
		status.Role = Alone
	}
	h.setStatus(status)
	return self, h.directory.position(hubs)
}
