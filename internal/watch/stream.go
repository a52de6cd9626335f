package watch

import (
	"context"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
)

const (
	// eventGrace is how long the stream may be silent while it owes the event for a listed
	// change. Much less, and a busy server would get a resync from every node for being late.
	eventGrace = time.Second
	// streamTries is how often a stream that has worked is tried before it counts as refused.
	streamTries = 3
	// resyncPeriod bounds the life of a lost event that a later one has hidden.
	resyncPeriod = 8 * time.Minute
	// refusedPause is the time between attempts on a stream that Nomad refuses.
	refusedPause = time.Minute
	// maxStreamBackoff is also how long a stream must last to count as healthy.
	maxStreamBackoff = 30 * time.Second
)

// streamState is the state of the event stream, and what it has accounted for.
type streamState struct {
	// cancel is set while a subscription is under way; openedAt, once Nomad accepted it.
	cancel    context.CancelFunc
	openedAt  time.Time
	namespace string
	startAt   time.Time
	failures  int
	// refusal is why a subscription failed, until a list shows that Nomad itself is
	// well. From then on, refused is set.
	refusal error
	refused bool
	worked  bool

	// accounted is the index up to which every change has been announced by an event or resynced.
	accounted uint64
	// gap is set from the opening of a stream until a later list shows whether
	// anything happened after gapAfter, while nobody listened.
	gap      bool
	gapAfter uint64
	// known are the namespaces that the subscription is sure to cover.
	known map[string]bool

	// pending are the lists that wait for their events, oldest first.
	pending     []pendingList
	lastEventAt time.Time
	resyncAt    time.Time
}

type pendingList struct {
	index      uint64
	namespaces map[string]bool
	at         time.Time
}

func (s *streamState) open() bool { return !s.openedAt.IsZero() }

func (s *streamState) stop() {
	if s.cancel != nil {
		s.cancel()
	}
	if s.open() && time.Since(s.openedAt) > maxStreamBackoff {
		s.failures = 0
	}
	s.cancel, s.openedAt = nil, time.Time{}
}

// restart subscribes again at once.
func (s *streamState) restart() {
	s.stop()
	s.startAt, s.pending, s.refusal, s.failures = time.Time{}, nil, nil, 0
}

// retry subscribes again after a pause that grows while subscriptions are short-lived.
func (s *streamState) retry() {
	s.stop()
	s.failures++
	s.startAt = time.Now().Add(backoff(s.failures, maxStreamBackoff))
}

// streamNamespace returns what to subscribe to, or "" if no stream can be had.
func (a *access) streamNamespace() string {
	switch {
	case a.wildcardDenied:
		return ""
	case a.partialACL && len(a.visible) == 1:
		return a.visible[0]
	}
	return nomadapi.AllNamespaces
}

func (w *Watcher) startStream(ctx context.Context, next *alarm) {
	s := &w.stream
	if namespace := w.list.access.streamNamespace(); namespace != s.namespace {
		s.stop()
		s.namespace, s.startAt = namespace, time.Time{}
	}
	if s.cancel != nil || s.namespace == "" || !w.list.trusted || !next.due(s.startAt) {
		return
	}
	s.known = map[string]bool{defaultNamespace: true}
	for key := range w.mirror.entries {
		s.known[key.Namespace] = true
	}
	ctx, s.cancel = context.WithCancel(ctx)
	namespace, index := s.namespace, w.list.index
	w.requests.Go(func() {
		err := w.Client.Events(ctx, namespace, index, func(frame nomadapi.Frame) { w.reportFrame(ctx, frame) })
		w.report(ctx, func() { w.streamEnded(err) })
	})
}

// reportFrame waits for Run to take a large frame, so that the backlog stays small in bytes too.
func (w *Watcher) reportFrame(ctx context.Context, frame nomadapi.Frame) {
	const largeFrame = 16
	if len(w.outcomes) > maxPatchBacklog {
		frame.Patches = nil
	}
	taken := make(chan struct{})
	w.report(ctx, func() {
		close(taken)
		w.receiveFrame(frame)
	})
	if len(frame.Changed) > largeFrame {
		select {
		case <-taken:
		case <-ctx.Done():
		}
	}
}

func (w *Watcher) receiveFrame(frame nomadapi.Frame) {
	s := &w.stream
	if !s.open() {
		if s.refused {
			w.Log.Infof("The event stream works again")
		}
		if !s.gap {
			s.gap, s.gapAfter = true, s.accounted
		}
		s.openedAt, s.refused, s.worked = time.Now(), false, true
		w.list.interrupt()
	}
	if frame.Index > s.accounted {
		s.accounted, s.lastEventAt = frame.Index, time.Now()
	}
	for _, key := range frame.Changed {
		s.known[key.Namespace] = true
		// A replayed event may be for a service that a later list no longer had.
		if w.watches(key.Namespace) && (frame.Index > w.list.index || w.mirror.entries[key] != nil) {
			if e := w.admit(key, frame.Index); e != nil && !w.patch(e, frame) {
				w.want(e, frame.Index, urgent)
			}
		}
	}
	if frame.Incomplete {
		w.resync(frame.Index)
	}
}

func (w *Watcher) streamEnded(err error) {
	s := &w.stream
	fault := nomadapi.FaultOf(err)
	mayHeal := fault == nomadapi.Unreachable || s.worked && fault != nomadapi.Denied
	passing := s.open() || !w.list.trusted || fault == nomadapi.Throttled || mayHeal && s.failures < streamTries
	s.retry()
	if passing {
		return
	}
	s.startAt = time.Now().Add(jittered(refusedPause))
	if !s.refused {
		// The token may have lost a namespace without services, which no list would show.
		s.refusal, w.list.accessDue = err, time.Time{}
		w.list.interrupt()
	}
}

// noteList decides what a list means for the events: a resync now, or a wait for them.
func (w *Watcher) noteList(result *listing, started time.Time) {
	s, index := &w.stream, result.meta.Index
	if s.refusal != nil {
		w.Log.Warningf("No event stream (%v): every change now costs a request for each service, and shows later. "+
			"Leave enable_event_broker on, and %s", s.refusal, policyAdvice)
		s.refusal, s.refused = nil, true
	}
	if s.gap && s.open() && !started.Before(s.openedAt) {
		s.gap = false
		if index > s.gapAfter {
			w.resync(index)
		} else if s.failures > 0 {
			w.spotCheck(index) // The broken stream may be the only sign of a new cluster.
		}
	}
	if named := w.list.access.named; len(named) > 0 {
		// No stream covers these, so the events for other namespaces prove nothing.
		for key, e := range w.mirror.entries {
			if slices.Contains(named, key.Namespace) {
				w.want(e, index, routine)
			}
		}
	}
	if s.open() {
		s.pending = append(s.pending, pendingList{index, result.complete, time.Now()})
		return
	}
	s.pending = nil
	if index > s.accounted || s.gap && index > s.gapAfter {
		s.gap = false
		w.resync(index)
	}
}

// checkMissedEvents resyncs if a list stays ahead of the events, and now and then regardless.
func (w *Watcher) checkMissedEvents(next *alarm) {
	s := &w.stream
	for len(s.pending) > 0 {
		list := s.pending[0]
		owed := list.index > s.accounted
		// A stream that still delivers older changes is only late.
		if !next.due(list.at.Add(eventGrace)) || owed && !next.due(s.lastEventAt.Add(eventGrace)) {
			break
		}
		s.pending = s.pending[1:]
		if !owed && !w.hasUnknownNamespace(list) {
			continue
		}
		w.resync(list.index)
		// Without a pause, in which each change would cost another resync. A stream of
		// one namespace leaves out the others by design.
		if s.open() && s.namespace == nomadapi.AllNamespaces {
			s.restart()
		}
	}
	if w.list.trusted && next.due(s.resyncAt) {
		w.resync(w.list.index)
		s.resyncAt = next.now.Add(jittered(resyncPeriod))
		next.due(s.resyncAt)
	}
}

// hasUnknownNamespace reports whether the list has a namespace that may be younger than
// the subscription, which covers only those that existed when it began.
func (w *Watcher) hasUnknownNamespace(list pendingList) bool {
	for namespace := range list.namespaces {
		if w.watches(namespace) && !w.stream.known[namespace] && w.mirror.held[namespace] > 0 {
			return true
		}
	}
	return false
}
