package missing

import (
	"context"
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
		leaving := s.tracker.jobsLeaving(update)
		onUpdate(update)
		s.tracker.suspectAll(leaving)
	})
}

// jobsLeaving returns the jobs of the services that an update will take from the store.
func (t *Tracker) jobsLeaving(update registry.Update) (jobs []registry.Job) {
	before := t.options.Store.Snapshot()
	for _, service := range update.Services {
		if !service.Gone() {
			continue
		}
		for spelled, instance := range before.InstancesOf(keyOf(service.Key.Namespace, service.Key.Service)) {
			if spelled == service.Key {
				jobs = append(jobs, registry.Job{Namespace: spelled.Namespace, ID: instance.Registration.Job})
			}
		}
	}
	return jobs
}

func (t *Tracker) suspectAll(jobs []registry.Job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range jobs {
		// So many go at once mostly on purpose, and a survey finds the others.
		if !t.suspect(id) {
			t.askForSurvey(maxPause)
		}
	}
	t.wake.Send() // The store may have become current.
}

// askForSurvey does nothing with a filter, since a job does not tell which of its services that would hide.
func (t *Tracker) askForSurvey(delay time.Duration) {
	if t.options.Selection.Filter == "" && (t.survey == nil || t.survey.due.IsZero()) {
		t.survey = &turn{due: time.Now().Add(delay)}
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
	if status := t.options.Store.Snapshot().Status; !status.Synced || !status.StaleSince.IsZero() {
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
	services, err := t.options.Nomad.MissingServices(ctx, id)
	// Another job may run a service of the same name.
	now := t.options.Store.Snapshot()
	services = slices.DeleteFunc(services, func(name string) bool { return now.HasService(keyOf(id.Namespace, name)) })

	t.mu.Lock()
	defer t.mu.Unlock()
	j := t.jobs[id]
	if err == nil {
		t.setServices(id, services)
	}
	isSettled := err == nil && len(services) == 0 && j.due.IsZero()
	if isSettled || !j.again(err, time.Duration(len(t.jobs))*pausePerJob) {
		t.forget(id)
	}
}
