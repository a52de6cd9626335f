package peers

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/replica"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// staleGrace is how long data counts as current with no hub to feed it. A change of hubs takes less.
const staleGrace = 3 * time.Second

// noHubProblem is the Problem of a cluster that nothing feeds.
const noHubProblem = "no hub has current data for this peer"

// cluster is a record set as it was last published, whether by a hub's feed or by the watch.
type cluster struct {
	Cluster
	// applied is told of each update.
	applied func(*replica.Replica)
	// warnOfReport logs the first report that is too large.
	warnOfReport sync.Once

	// publishing keeps the calls of OnUpdate in order, and guards staleTimer. It is taken before mu.
	publishing sync.Mutex
	staleTimer *time.Timer

	// mu guards the replica. Only the one who feeds it may read its services without.
	mu      sync.Mutex
	replica *replica.Replica
	// size is the replica's Size.
	size atomic.Int64
}

func newCluster(settings Cluster) *cluster {
	seed := settings.Seed
	settings.Seed = registry.Dump{}
	if seed.Status.Newest == 0 {
		// The state file has only the one index.
		seed.Status.Newest, seed.Status.Complete = seed.Status.Index, seed.Status.Index
	}
	c := &cluster{Cluster: settings, replica: replica.New(seed), applied: func(*replica.Replica) {}}
	c.size.Store(int64(c.replica.Size()))
	return c
}

func (c *cluster) status() registry.Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.replica.Status()
}

// records returns the record set as it is now, at no cost.
func (c *cluster) records() *replica.Replica {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.replica.Clone()
}

// publish passes an update on. If there is an announce, it is called first, while the
// replica is still as it was and no snapshot can be taken.
func (c *cluster) publish(update registry.Update, announce func()) {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	c.staleTimer = nil
	c.publishLocked(update, announce)
}

func (c *cluster) publishLocked(update registry.Update, announce func()) {
	c.mu.Lock()
	if announce != nil {
		announce()
	}
	c.replica.Apply(update)
	c.size.Store(int64(c.replica.Size()))
	c.applied(c.replica)
	c.mu.Unlock()
	c.OnUpdate(update)
}

// staleUnlessFed marks the data as stale since that moment, unless an update comes within staleGrace of it.
func (c *cluster) staleUnlessFed(since time.Time, cause string) {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	if c.staleTimer != nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(time.Until(since.Add(staleGrace)), func() {
		c.publishing.Lock()
		defer c.publishing.Unlock()
		if c.staleTimer != timer {
			return
		}
		status := c.status()
		status.StaleSince = registry.Earlier(status.StaleSince, since)
		status.Problem, status.LastError = noHubProblem, cause
		c.publishLocked(registry.Update{Status: status}, nil)
	})
	c.staleTimer = timer
}

func (c *cluster) cancelStale() {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	c.staleTimer = nil
}

func isCurrent(status registry.Status) bool { return status.Loaded && status.StaleSince.IsZero() }
