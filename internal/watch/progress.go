package watch

import (
	"cmp"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// SyncKind says why the watcher had to catch up. The values are metric labels.
type SyncKind string

// The kinds of sync.
const (
	InitialSync SyncKind = "initial"
	FullSync    SyncKind = "sweep"
	ChangeSync  SyncKind = "change"
)

// progress follows whether the mirror is current.
type progress struct {
	status, delivered registry.Status
	// synced is set once this watcher has read every service, whatever it was seeded with.
	synced bool
	// listOutage and fetchOutage are the present troubles, if any.
	listOutage, fetchOutage error
	lastContact             time.Time

	// awaited are the services to read before the data counts as current again.
	// It is nil when no such wait is on.
	awaited map[*entry]bool
	// unreadable are the services that keep failing while others do not.
	unreadable map[*entry]error
	anyFetched bool
	// logged holds the faults already reported in this outage.
	logged, loggedForService map[nomadapi.Fault]bool

	checkpoint checkpoint

	busySince time.Time
	syncKind  SyncKind
}

// checkpoint is an index that becomes Complete once the owed services have been read at it.
type checkpoint struct {
	index uint64
	epoch int
	owed  []*entry
}

func newProgress(seed registry.Status) progress {
	return progress{
		status:           seed,
		delivered:        seed,
		lastContact:      time.Now(),
		busySince:        time.Now(),
		unreadable:       map[*entry]error{},
		logged:           map[nomadapi.Fault]bool{},
		loggedForService: map[nomadapi.Fault]bool{},
	}
}

func (p *progress) await(entries map[registry.Key]*entry) {
	p.awaited, p.fetchOutage = map[*entry]bool{}, nil
	for _, e := range entries {
		if e.behind() && p.unreadable[e] == nil {
			p.awaited[e] = true
		}
	}
}

func (p *progress) fetched(e *entry) {
	p.anyFetched, p.fetchOutage = true, nil
	p.forget(e)
}

func (p *progress) forget(e *entry) {
	delete(p.awaited, e)
	delete(p.unreadable, e)
	if len(p.unreadable) == 0 {
		clear(p.loggedForService)
	}
}

func (p *progress) markStale(since time.Time) {
	if p.status.StaleSince.IsZero() || since.Before(p.status.StaleSince) {
		p.status.StaleSince = since
	}
}

// markStale keeps what is known of a service that exists but cannot be read now. It is
// as old as the rest was, and stays so when the rest has caught up.
func (w *Watcher) markStale(e *entry) {
	if e.StaleSince.IsZero() && nomadapi.Fetchable(e.Key.Service) {
		since := cmp.Or(w.progress.status.StaleSince, time.Now())
		w.mirror.set(e, registry.Service{Registrations: e.Registrations, Unread: e.Registrations.Len() == 0, StaleSince: since})
	}
}

// giveUpOn stops waiting for a service that keeps failing, so that it hurts only itself.
func (w *Watcher) giveUpOn(e *entry, err error) {
	p := &w.progress
	if p.listOutage != nil || p.fetchOutage != nil {
		return
	}
	delete(p.awaited, e)
	p.unreadable[e] = err
	p.status.LastError = err.Error()
	if fault := nomadapi.FaultOf(err); !p.loggedForService[fault] {
		p.loggedForService[fault] = true
		w.Log.Errorf("Cannot read the service %q in namespace %q: %v. It keeps its last known records, "+
			"or answers SERVFAIL if it has none. To fix: %s", e.Key.Service, e.Key.Namespace, err, explain(err).advice)
	}
}

// outage returns what keeps the whole mirror from following Nomad.
func (p *progress) outage() error {
	if !p.synced && !p.anyFetched && len(p.awaited) == 0 {
		for _, err := range p.unreadable {
			return cmp.Or(p.listOutage, err) // Not one service could be read.
		}
	}
	return cmp.Or(p.listOutage, p.fetchOutage)
}

// flush passes on what has changed. The first load goes out in one piece.
func (w *Watcher) flush(onUpdate func(registry.Update)) {
	p := &w.progress
	if w.fetches.idle() && len(w.fetches.delayed) == 0 {
		p.fetchOutage = nil // What failed has since been dropped.
	}
	w.updateStatus()
	w.timeSync()

	var update registry.Update
	if p.status.Loaded {
		update.Services, update.Nodes = w.mirror.takeChanges(), w.nodes.takeChanges()
		p.status.NodesLoaded = w.nodes.loaded
	}
	if len(update.Services) > 0 {
		p.status.Newest = w.list.highest
	}
	w.advanceComplete()
	if len(update.Services) > 0 || len(update.Nodes) > 0 || !p.status.Equal(&p.delivered) {
		p.delivered, update.Status = p.status, p.status
		onUpdate(update)
	}
}

// advanceComplete goes by checkpoints while changes come so fast that the fetches never rest.
func (w *Watcher) advanceComplete() {
	p, c := &w.progress, &w.progress.checkpoint
	if w.caughtUp() {
		p.status.Complete, *c = w.list.index, checkpoint{epoch: w.fetches.epoch}
		return
	}
	if !p.synced || !p.status.StaleSince.IsZero() || w.stream.gap || c.epoch != w.fetches.epoch {
		*c = checkpoint{epoch: w.fetches.epoch}
		return
	}
	isOwed := func(e *entry) bool { return e.behind() && e.have < c.index && p.unreadable[e] == nil }
	if index := min(w.list.index, w.stream.accounted); len(c.owed) == 0 && index > p.status.Complete {
		c.index = index
		for _, e := range w.mirror.entries {
			if isOwed(e) {
				c.owed = append(c.owed, e)
			}
		}
	}
	for len(c.owed) > 0 && !isOwed(c.owed[0]) {
		c.owed = c.owed[1:]
	}
	if len(c.owed) == 0 {
		p.status.Complete, c.owed = max(p.status.Complete, c.index), nil
	}
}

// caughtUp reports whether every change up to the last list has been read, but for unreadable services.
func (w *Watcher) caughtUp() bool {
	p, f := &w.progress, &w.fetches
	return p.synced && p.status.StaleSince.IsZero() && f.idle() && len(f.delayed) <= len(p.unreadable) &&
		!w.stream.gap && w.stream.accounted >= w.list.index
}

func (w *Watcher) updateStatus() {
	p := &w.progress
	outage := p.outage()
	// A list from a cluster without a leader loads the mirror, though it is an outage.
	complete := p.awaited != nil && len(p.awaited) == 0 && p.fetchOutage == nil && (p.anyFetched || len(p.unreadable) == 0)
	if complete {
		p.awaited = nil
		p.status.Loaded, p.status.Synced = true, true
		if !p.synced {
			p.synced = true
			w.Log.Infof("Loaded %d services at index %d", len(w.mirror.entries), w.list.index)
			w.ObserveSync(InitialSync, time.Since(p.busySince))
			p.busySince, p.syncKind = time.Time{}, ChangeSync
		}
	}
	if p.synced {
		p.status.Index, p.status.Scope = w.list.index, w.scope()
	} else if seeded := &p.status.Scope; p.status.Loaded {
		seeded.Denied = union(seeded.Denied, w.mirror.cutNamespaces())
	}
	switch {
	case outage != nil:
		p.markStale(time.Now())
		p.status.Problem, p.status.LastError = explain(outage).problem, outage.Error()
		w.logOutage(outage)
	case p.synced && p.awaited == nil:
		if len(p.logged) > 0 {
			w.Log.Infof("Following Nomad again, after %s", p.status.Age().Round(100*time.Millisecond))
			clear(p.logged)
		}
		p.status.StaleSince, p.status.Problem = time.Time{}, ""
	}
}

func (w *Watcher) timeSync() {
	p := &w.progress
	if !p.synced {
		return
	}
	if !w.fetches.idle() {
		p.busySince = cmp.Or(p.busySince, time.Now())
		return
	}
	if !p.busySince.IsZero() {
		w.ObserveSync(p.syncKind, time.Since(p.busySince))
	}
	p.busySince, p.syncKind = time.Time{}, ChangeSync
}
