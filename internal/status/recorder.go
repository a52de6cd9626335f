package status

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// startGrace is how long a new service may wait for its first healthy instance before the log says so.
	startGrace = time.Minute
	// maxStarting bounds the services that are watched for that.
	maxStarting = 1000
	// recordGap merges the changes of a busy cluster.
	recordGap = 100 * time.Millisecond
	// A dead rack may take logBurst services along. After those, one line a second is left.
	logBurst = 500
)

// recorder compares each snapshot with the one before, so it keeps nothing for a service at rest.
type recorder struct {
	history *History
	log     registry.Logger
	lines   *rate.Limiter
	flood   rate.Sometimes
	// starting has the services that have been down ever since we know them, and since when.
	starting map[registry.Key]time.Time
}

// Record notes the changes of a store until ctx ends. It logs each service that
// loses its last healthy instance, and each that has one again.
func (h *History) Record(ctx context.Context, store *catalog.Store, log registry.Logger) {
	r := &recorder{
		history: h, log: log, lines: rate.NewLimiter(1, logBurst), flood: rate.Sometimes{Interval: time.Minute},
		starting: map[registry.Key]time.Time{},
	}
	subscription := catalog.Subscribe(store)
	defer subscription.Close()
	var before *catalog.Snapshot
	for {
		snapshots, changed := subscription.Take()
		after := snapshots[0]
		if before != nil && before.Status.Loaded {
			for _, key := range changed {
				r.compare(key, before, after)
			}
		} else if after.Status.Loaded {
			for t := range (census{Snapshot: after}).down {
				r.noteStarting(t.Key)
			}
		}
		before = after
		next := r.reportSlowStarts(after)
		if !wait.Sleep(ctx, recordGap) || !subscription.Changed.WaitUntil(ctx, next) {
			return
		}
	}
}

func (r *recorder) compare(key registry.Key, before, after *catalog.Snapshot) {
	if after.MayHide(new(selectorOf(key))) || !after.Status.Scope.Covers(key.Namespace) {
		return // What cannot be read has not gone.
	}
	changes := instanceChanges(key, before, after)
	if len(changes) == 0 {
		return
	}
	was, is, known := tallyOf(before, key), tallyOf(after, key), r.history.get(key)
	if was.state() != is.state() {
		known.since = time.Now()
	}
	switch {
	case was.Healthy > 0 && is.Healthy == 0 && is.Total() > 0:
		changes, known.reported = append(changes, Change{Event: WentDown}), true
		r.reportDown(after, key)
	case was.Total() > 0 && is.Total() == 0:
		changes = append(changes, Change{Event: WentAway})
		if was.Healthy > 0 {
			known.reported = true
			r.write(r.log.Infof, key, "has lost its last healthy instance, and is no longer registered")
		}
	case was.Healthy == 0 && is.Healthy > 0 && (known.reported || was.state() == Down && r.starting[key].IsZero()):
		changes, known.reported = append(changes, Change{Event: CameBack}), false
		r.write(r.log.Infof, key, "has a healthy instance again")
	case was.state() != Down && is.state() == Down:
		r.noteStarting(key)
	}
	if is.state() != Down {
		delete(r.starting, key)
	}
	for i := range changes {
		changes[i].Time, changes[i].Namespace, changes[i].Service = time.Now(), printable(key.Namespace, longestName), printable(key.Service, longestName)
	}
	all := slices.Concat(known.changes, changes)
	known.changes = slices.Clone(all[max(len(all)-maxChanges, 0):])
	r.history.put(known)
}

// instanceChanges returns at most maxChanges.
func instanceChanges(key registry.Key, before, after *catalog.Snapshot) (changes []Change) {
	add := func(event Event, instance *catalog.Instance, reason string) {
		if r := instance.Registration; len(changes) < maxChanges {
			changes = append(changes, Change{
				Event: event, Address: hostPort(r), Node: cmp.Or(nodeName(after, r.Node), printable(r.Node, longestName)),
				Reason: withNodeName(after, reason, r.Node), registration: r.ID,
			})
		}
	}
	old := map[string]*catalog.Instance{}
	left, came := after.ChangesSince(before, key)
	for _, instance := range left {
		old[instance.Registration.ID] = instance
	}
	for _, instance := range came {
		switch previous := old[instance.Registration.ID]; {
		case previous == nil:
			add(Registered, instance, troubleOf(instance))
		case troubleOf(instance) == troubleOf(previous):
		case instance.Healthy():
			add(BecameHealthy, instance, "")
		default:
			add(BecameUnhealthy, instance, troubleOf(instance))
		}
		delete(old, instance.Registration.ID)
	}
	for _, instance := range left {
		if old[instance.Registration.ID] != nil {
			add(Deregistered, instance, "")
		}
	}
	return changes
}

// troubleOf is empty for a healthy instance.
func troubleOf(instance *catalog.Instance) string {
	switch {
	case instance.Healthy():
		return ""
	case instance.Unreachable: // Its Reason is about this node alone.
		return "its checks do not pass"
	}
	return instance.Reason
}

// firstTrouble says what is wrong with the first of a service's instances that is not healthy.
func firstTrouble(cluster *catalog.Snapshot, key registry.Key) string {
	for _, instance := range cluster.InstancesOf(key) {
		if !instance.Healthy() {
			return withNodeName(cluster, troubleOf(instance), instance.Registration.Node)
		}
	}
	return ""
}

func hostPort(r *registry.Registration) string {
	if r.Port == 0 {
		return printable(r.Address, longestName)
	}
	return net.JoinHostPort(printable(r.Address, longestName), strconv.Itoa(r.Port))
}

func (r *recorder) noteStarting(key registry.Key) {
	if len(r.starting) < maxStarting {
		r.starting[key] = time.Now()
	}
}

// reportSlowStarts returns when it is next due, or zero.
func (r *recorder) reportSlowStarts(cluster *catalog.Snapshot) (next time.Time) {
	for key, since := range r.starting {
		if due := since.Add(startGrace); time.Now().Before(due) {
			next = registry.Earlier(next, due)
			continue
		}
		delete(r.starting, key)
		if known := r.history.get(key); !known.reported {
			known.reported = true
			r.history.put(known)
			r.reportDown(cluster, key)
		}
	}
	return next
}

func (r *recorder) reportDown(cluster *catalog.Snapshot, key registry.Key) {
	r.write(r.log.Warningf, key, "has no healthy instance: "+firstTrouble(cluster, key))
}

func (r *recorder) write(logf func(string, ...any), key registry.Key, news string) {
	if r.lines.Allow() {
		logf("Service %.80q in namespace %.80q %s", key.Service, key.Namespace, news)
		return
	}
	r.flood.Do(func() {
		r.log.Warningf("Over %d services have lost or regained their last healthy instance at once, so not all are logged", logBurst)
	})
}
