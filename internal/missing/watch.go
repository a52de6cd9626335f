package missing

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// readGap is the least time between two reads.
	readGap = 200 * time.Millisecond
	// A job that lacks services is read again, to see whether it has been stopped. The pause doubles from
	// minPause to maxPause, but it is at least pausePerJob for each such job.
	minPause, maxPause, pausePerJob = 2 * time.Second, time.Minute, time.Second
	// maxFailures in a row, while the watch itself works, mean that a read never will. They take five minutes.
	maxFailures = 10
	// surveyAfterStop is long, since stops are common and a survey has the leader scan two whole tables.
	surveyAfterStop = 10 * time.Minute
)

// turn says when to read something.
type turn struct {
	// due is zero while the read is under way.
	due      time.Time
	pause    time.Duration
	failures int
}

// again sets the next turn, unless one was asked for during the read. It returns false if the read is hopeless.
func (n *turn) again(err error, least time.Duration) bool {
	if n.failures++; err == nil {
		n.failures = 0
	}
	if n.due.IsZero() {
		n.pause = min(max(2*n.pause, minPause), maxPause)
		n.due = time.Now().Add(max(n.pause, least))
	}
	return n.failures < maxFailures
}

// Beside returns the source that feeds the store, with the tracker at work for as long as that runs.
func (t *Tracker) Beside(watch registry.Source) registry.Source { return source{t, watch} }

type source struct {
	tracker *Tracker
	watch   registry.Source
}

func (s source) Run(ctx context.Context, onUpdate func(registry.Update)) {
	var reader sync.WaitGroup
	defer reader.Wait()
	reader.Go(func() { s.tracker.read(ctx) })
	s.watch.Run(ctx, func(update registry.Update) {
		leaving := s.tracker.departures(update)
		onUpdate(update)
		s.tracker.suspectAll(leaving)
	})
}

// departure is a job's service that leaves the store.
type departure struct {
	job     registry.Job
	service string
}

func (t *Tracker) departures(update registry.Update) (leaving []departure) {
	before := t.options.Store.Snapshot()
	for _, service := range update.Services {
		if !service.Gone() {
			continue
		}
		for spelled, instance := range before.InstancesOf(keyOf(service.Key.Namespace, service.Key.Service)) {
			if spelled == service.Key {
				leaving = append(leaving, departure{registry.Job{Namespace: spelled.Namespace, ID: instance.Registration.Job}, spelled.Service})
			}
		}
	}
	return leaving
}

func (t *Tracker) suspectAll(leaving []departure) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, d := range leaving {
		switch {
		case t.suspect(d.job):
			t.jobs[d.job].left[d.service] = true
		case t.isFiltered():
			t.refuse(d.job)
		default: // So many go at once mostly on purpose, and a survey finds the others.
			t.askForSurvey(maxPause)
		}
	}
	if !t.isCurrent() {
		t.askForSurvey(maxPause) // It waits until we are, and finds what was given up or missed.
	}
	t.wake.Send() // The store may have become current.
}

// isFiltered means that a job does not tell which of its services are ours to show.
func (t *Tracker) isFiltered() bool { return t.options.Selection.Filter != "" }

func (t *Tracker) isCurrent() bool {
	status := t.options.Store.Snapshot().Status
	return status.Synced && status.StaleSince.IsZero()
}

func (t *Tracker) askForSurvey(delay time.Duration) {
	if due := time.Now().Add(delay); !t.isFiltered() && (t.survey == nil || t.survey.due.IsZero() || due.Before(t.survey.due)) {
		t.survey = &turn{due: due}
	}
}

// read makes one read at a time, and none while the watch itself is in trouble.
func (t *Tracker) read(ctx context.Context) {
	t.mu.Lock()
	t.askForSurvey(0) // For what went before we watched.
	t.mu.Unlock()
	for ctx.Err() == nil {
		if next, due := t.takeTurn(); next == nil {
			t.wake.WaitUntil(ctx, due)
		} else {
			next(ctx)
			wait.Sleep(ctx, readGap)
		}
	}
}

// takeTurn returns the read that has been due longest. If none is, it returns when one will be, or zero.
func (t *Tracker) takeTurn() (read func(context.Context), due time.Time) {
	if !t.isCurrent() {
		return nil, time.Time{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	first, read := t.survey, t.readSurvey
	for id, j := range t.jobs {
		if first == nil || j.due.Before(first.due) {
			first, read = &j.turn, func(ctx context.Context) { t.readJob(ctx, id) }
		}
	}
	switch {
	case first == nil:
		return nil, time.Time{}
	case time.Now().Before(first.due):
		return nil, first.due
	}
	first.due = time.Time{}
	return read, time.Time{}
}

func (t *Tracker) readSurvey(ctx context.Context) {
	jobs, err := t.options.Nomad.TroubledJobs(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.survey.due.IsZero() && (err == nil || !t.survey.again(err, maxPause)) {
		t.survey = nil
	}
	for _, id := range jobs {
		if t.options.Selection.Includes(id.Namespace) && !t.suspect(id) {
			t.refuse(id)
		}
	}
}

func (t *Tracker) readJob(ctx context.Context, id registry.Job) {
	t.mu.Lock()
	j := t.jobs[id]
	seen := maps.Clone(j.left)
	for _, name := range j.services {
		seen[name] = true
	}
	t.mu.Unlock()
	// Another job may run a service of the same name.
	isAbsent := func(name string) bool { return !t.options.Store.Snapshot().HasService(keyOf(id.Namespace, name)) }
	services, err := t.options.Nomad.MissingServices(ctx, id, t.options.Selection, func(name string) bool {
		return isAbsent(name) && (seen[name] || !t.isFiltered())
	})

	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.setServices(id, services)
	}
	if err == nil && j.due.IsZero() {
		for name := range j.left {
			if _, isMissing := slices.BinarySearch(services, name); !isMissing && isAbsent(name) {
				t.askForSurvey(surveyAfterStop) // This job may have hidden the crash of another with that name.
			}
		}
		j.left = map[string]bool{}
	}
	isSettled := err == nil && len(services) == 0 && j.due.IsZero()
	if isSettled || !j.again(err, time.Duration(len(t.jobs))*pausePerJob) {
		t.forget(id)
	}
}
