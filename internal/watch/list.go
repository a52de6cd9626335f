package watch

import (
	"context"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// listWait, with the reply's deadline, notices a silent connection within 28 s.
	listWait = 20 * time.Second
	// listGap is the least time between lists. Each costs the servers milliseconds, for every node.
	listGap = time.Second
	// A list of more than bytesPerGap, about 12,000 names, waits longer in proportion, so
	// that lists take the same share of time in a cluster of any size.
	bytesPerGap = 512 << 10
	maxListGap  = 10 * time.Second
	// accessPeriod is how often the token's permissions are probed when nothing suggests a change.
	accessPeriod = 5 * time.Minute
)

// listState is the state of the blocking query.
type listState struct {
	// index is that of the last list, and highest that of any reply.
	index, highest uint64
	access         access
	accessDue      time.Time
	scope          registry.Scope

	// cancel is set while a listing is under way.
	cancel  context.CancelFunc
	startAt time.Time
	// trusted is set while the last listing succeeded and reached a leader's cluster.
	trusted  bool
	failures int
	// immediate makes the next listing answer without blocking.
	immediate bool
	// blocking is set if the listing under way does block.
	blocking bool
}

// interrupt replaces the blocked query by one that tells the present index.
func (l *listState) interrupt() {
	if !l.trusted {
		return // A listing that does not block is coming anyway.
	}
	if l.cancel != nil {
		l.cancel()
	}
	l.cancel, l.immediate, l.startAt = nil, true, time.Time{}
}

func (w *Watcher) startList(ctx context.Context, next *alarm) {
	l := &w.list
	if l.cancel != nil || !next.due(l.startAt) {
		return
	}
	s := lister{
		Selection:   w.Selection,
		client:      w.Client,
		floor:       l.highest,
		held:        w.mirror.heldNamespaces(),
		previous:    l.access,
		reprobe:     !l.trusted || l.access.changesUnseen() && !next.now.Before(l.accessDue),
		recovering:  !l.trusted,
		checkFilter: !w.progress.synced,
		leaderless:  !w.progress.synced,
	}
	s.read.Stale = l.trusted
	if l.trusted && !l.immediate {
		s.read.After, s.read.Wait = l.index, listWait
	}
	l.immediate, l.blocking = false, s.read.After > 0
	ctx, l.cancel = context.WithCancel(ctx)
	started := next.now
	w.requests.Go(func() {
		result, err := s.run(ctx)
		w.report(ctx, func() { w.listed(started, result, err) })
	})
}

func (w *Watcher) listed(started time.Time, result *listing, err error) {
	l := &w.list
	l.cancel()
	l.cancel = nil
	if result != nil {
		if result.probed {
			l.accessDue = time.Now().Add(jittered(accessPeriod))
		}
		w.reconcile(result, started)
	}
	l.trusted = err == nil
	if !l.trusted {
		w.listFailed(err)
		return
	}
	l.failures = 0
	gap := listGap
	if w.stream.open() && len(l.access.named) == 0 { // Otherwise changes show only through lists.
		gap = gapAfterReply(result.meta.Size)
	}
	l.startAt = nextListAt(started, gap)
	w.progress.listOutage, w.progress.lastContact = nil, time.Now()
}

func gapAfterReply(bytes int64) time.Duration {
	return min(max(listGap*time.Duration(bytes)/bytesPerGap, listGap), maxListGap)
}

func nextListAt(started time.Time, gap time.Duration) time.Time {
	return time.Now().Add(max(gap-time.Since(started), 0) + wait.Jitter(0, gap/4))
}

func (w *Watcher) listFailed(err error) {
	l := &w.list
	w.Client.Avoid(err)
	l.failures++
	// Only a whole turn of the addresses lengthens the pause.
	pause := backoff(1, maxBackoff)
	if agents := w.Client.Agents(); l.failures%agents == 0 {
		pause = backoff(l.failures/agents, maxBackoff)
	}
	l.startAt = time.Now().Add(pause)
	w.progress.listOutage = err
	if nomadapi.FaultOf(err) == nomadapi.Timeout {
		// Also if an error came first: an agent reports a silent region 10 s or more late.
		w.progress.markStale(w.progress.lastContact)
	}
}
