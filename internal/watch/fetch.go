package watch

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	maxFetches = 4
	// The budget of resyncs and retries: a thousand services are read at full
	// speed, but not again and again.
	resyncRate  = 200
	resyncBurst = 3000
	// burstPause gathers the changes of a service that changed again while it was read.
	burstPause = 20 * time.Millisecond
	// scanPause is the least time between scans of the delayed services, for each of them.
	scanPause = 10 * time.Microsecond
	// maxServiceBackoff is for faults that lie with one service and seldom heal alone.
	maxServiceBackoff = time.Minute
	// outageServices is how many services must fail in a row to blame Nomad.
	outageServices = 3
	// patientTries is how often a service is tried, over some 10 s, before it is
	// blamed for a fault that could as well be Nomad's.
	patientTries = 8
)

type queueKind uint8

const (
	unqueued queueKind = iota
	// routine fetches keep to the resync budget.
	routine
	// urgent fetches are of services known to have changed, and go first.
	urgent
)

type fetchState struct {
	queues  [urgent + 1]queue
	running int
	budget  *rate.Limiter
	// delayed holds services that wait for a moment before they are queued.
	delayed     map[*entry]time.Time
	nextDelayed time.Time
	// epoch rises when Nomad's history is replaced, and voids replies under way.
	epoch int

	// failed holds the services that failed since the last success, for reasons not their own.
	failed      map[registry.Key]bool
	failures    int
	pausedUntil time.Time
	// throttled is set from a 429 until the queues are empty. One fetch at a time then
	// gets through, where several would mostly be refused.
	throttled bool
}

func newFetchState() fetchState {
	return fetchState{
		budget:  rate.NewLimiter(resyncRate, resyncBurst),
		delayed: map[*entry]time.Time{},
		failed:  map[registry.Key]bool{},
	}
}

func (f *fetchState) idle() bool {
	return f.running == 0 && f.queues[urgent].isEmpty() && f.queues[routine].isEmpty()
}

func (f *fetchState) enqueue(e *entry, kind queueKind) {
	if e.behind() && !e.fetching && e.queue < kind {
		delete(f.delayed, e)
		e.queue = kind
		f.queues[kind].push(e)
	}
}

func (f *fetchState) delay(e *entry, pause time.Duration) {
	until := time.Now().Add(pause)
	if len(f.delayed) == 0 || until.Before(f.nextDelayed) {
		f.nextDelayed = until
	}
	f.delayed[e] = until
}

// release queues the delayed services that are due by the given time.
func (f *fetchState) release(by time.Time) {
	f.nextDelayed = by.Add(maxServiceBackoff)
	for e, until := range f.delayed {
		switch {
		case until.After(by):
			if until.Before(f.nextDelayed) {
				f.nextDelayed = until
			}
			continue
		case e.failures > 1:
			f.enqueue(e, routine)
		default:
			f.enqueue(e, urgent)
		}
		delete(f.delayed, e)
	}
	// With many services waiting, a scan for each one's own moment would be quadratic.
	if soonest := by.Add(time.Duration(len(f.delayed)) * scanPause); f.nextDelayed.Before(soonest) {
		f.nextDelayed = soonest
	}
}

// resume forgets the failures, for Nomad has answered again.
func (f *fetchState) resume() {
	clear(f.failed)
	f.failures, f.pausedUntil = 0, time.Time{}
}

// want asks for a service to be read at the index or later.
func (w *Watcher) want(e *entry, index uint64, kind queueKind) {
	if !nomadapi.Fetchable(e.Key.Service) || w.list.access.refuses(e.Key.Namespace) {
		return
	}
	e.need = max(e.need, index)
	if e.behind() {
		e.need = max(e.need, e.patched) // An older reply would be a step back.
	}
	// Only an event cuts a back-off short, and only the first.
	if _, waiting := w.fetches.delayed[e]; !waiting || kind == urgent && e.failures == 1 {
		w.fetches.enqueue(e, kind)
	}
}

func (w *Watcher) startFetches(ctx context.Context, next *alarm) {
	f := &w.fetches
	if len(f.delayed) > 0 && next.due(f.nextDelayed) {
		f.release(next.now)
		next.due(f.nextDelayed)
	}
	limit := maxFetches
	f.throttled = f.throttled && !f.idle()
	if f.throttled {
		limit = 1
	}
	for f.running < limit && next.due(f.pausedUntil) {
		e := f.queues[urgent].peek(urgent)
		if e == nil {
			e = f.queues[routine].peek(routine)
			if e == nil {
				return
			}
			if !f.budget.AllowN(next.now, 1) {
				next.due(next.now.Add(time.Second / resyncRate))
				return
			}
		}
		f.queues[e.queue].take(e)
		e.fetching = true
		f.running++
		key, need, epoch, fetchCtx := e.Key, e.need, f.epoch, ctx
		if !w.progress.synced && mayLackLeader(w.progress.listOutage) {
			fetchCtx = nomadapi.TryEveryServer(ctx)
		}
		w.requests.Go(func() {
			registrations, index, err := w.fetch(fetchCtx, key, need)
			w.report(ctx, func() { w.fetched(e, epoch, registrations, index, err) })
		})
	}
}

// fetch spares the leader, unless the server that answers is behind.
func (w *Watcher) fetch(ctx context.Context, key registry.Key, need uint64) ([]registry.Registration, uint64, error) {
	memory.Pace()
	registrations, meta, err := w.Client.Get(ctx, key, w.Filter, nomadapi.Read{Stale: true})
	if err == nil && meta.Index < need || nomadapi.FaultOf(err) == nomadapi.Denied {
		registrations, meta, err = w.Client.Get(ctx, key, w.Filter, nomadapi.Read{})
	}
	if err == nil && meta.Index < need {
		err = meta.Reject(nomadapi.Behind, fmt.Sprintf("the leader is at index %d, not %d", meta.Index, need))
	}
	return registrations, meta.Index, err
}

func (w *Watcher) fetched(e *entry, epoch int, registrations []registry.Registration, index uint64, err error) {
	f := &w.fetches
	f.running--
	e.fetching = false
	switch {
	case !e.behind():
		// Meanwhile a list has shown the service to be gone, or denied.
	case epoch != f.epoch:
		f.enqueue(e, urgent)
	case err != nil:
		w.fetchFailed(e, err)
	case index < e.have:
		f.enqueue(e, urgent)
	default:
		f.resume()
		w.list.highest = max(w.list.highest, index)
		e.have, e.failures = index, 0
		differs := w.keep(e, e.Registrations.Replace(registrations))
		w.progress.fetched(e)
		if e.spotCheck && differs {
			w.startOver(w.list.index)
		}
		e.spotCheck = false
		if e.behind() && e.queue == unqueued {
			f.delay(e, burstPause)
		}
	}
}

func (w *Watcher) fetchFailed(e *entry, err error) {
	f := &w.fetches
	e.failures++
	limit, tries, fault := maxBackoff, 2, nomadapi.FaultOf(err)
	f.throttled = f.throttled || fault == nomadapi.Throttled
	switch fault {
	case nomadapi.TooLarge, nomadapi.Malformed, nomadapi.BadFilter:
		limit = maxServiceBackoff
	case nomadapi.Behind:
		// Once, a follower may have been quicker than its leader. Twice, the index went back.
		if e.failures > 1 {
			w.list.highest = max(w.list.highest, e.need)
			if w.list.cancel == nil || w.list.blocking {
				w.list.interrupt()
			}
		}
	default:
		if w.progress.unreadable[e] != nil {
			limit = maxServiceBackoff // The agent serves the others.
			break
		}
		w.Client.Avoid(err)
		w.suspectNomad(e, err)
		if w.progress.synced { // The first load must not wait that long.
			tries = patientTries
		}
	}
	f.delay(e, backoff(int(e.failures), limit))
	if e.listed {
		w.markStale(e)
	}
	if int(e.failures) >= tries {
		w.giveUpOn(e, err)
	}
}

// suspectNomad declares an outage once several services have failed in a row. It
// lasts until all that are behind have been read, whatever succeeds in between.
func (w *Watcher) suspectNomad(e *entry, err error) {
	f, p := &w.fetches, &w.progress
	f.failed[e.Key] = true
	if len(f.failed) < outageServices {
		return
	}
	f.failures++
	f.pausedUntil = time.Now().Add(backoff(f.failures/maxFetches, maxBackoff))
	if p.fetchOutage == nil {
		w.spotCheck(w.list.index) // If that one can be read, the fault lies with the others.
		p.await(w.mirror.entries)
	}
	p.fetchOutage = err
}
