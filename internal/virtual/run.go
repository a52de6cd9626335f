package virtual

import (
	"context"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// checkInterval is how often the kernel is asked whether it still has the table.
	// Subscribing to its events would bring one for each element that anybody writes.
	checkInterval = time.Second
	// writeRetry spaces the attempts after a failure, each of which is the whole table.
	writeRetry = 3 * time.Second
	// lockRetry is short since, in a reload, the rules follow nothing between two Routers.
	lockRetry = 20 * time.Millisecond
	// lockPatience is longer than a reload takes.
	lockPatience = 30 * time.Second
)

// Run keeps the rules current until ctx ends, and then leaves them in place.
func (r *Router) Run(ctx context.Context) {
	defer r.kernel.close()
	if !r.awaitLock(ctx) {
		return
	}
	inherited, err := r.kernel.read()
	if err != nil {
		r.options.Log.Warningf("Cannot read the rules of virtual addresses, so they will be written anew: %v", err)
	}
	r.answers.Store(inheritedAnswers(r.options.Range, inherited))

	pending := newChangeTracker()
	mappings := newMappings(r.options.Networks, inherited, pending.add, r.options.Log)
	r.mappings.Store(mappings)
	defer mappings.readers.Wait()
	w := newWriter(r, newWanted(r.options, inherited, mappings))

	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { w.sweeper.run(ctx) })
	workers.Go(func() {
		for v, changed := range r.options.Live.Changes(ctx) {
			pending.addView(v, changed)
		}
	})

	checks := time.NewTicker(checkInterval)
	defer checks.Stop()
	for started := false; ; {
		select {
		case <-pending.wake:
		case <-checks.C:
			w.check()
		case <-ctx.Done():
			return
		}
		v, keys := pending.take()
		started = started || v != nil && mayStart(v.Home(), len(inherited) > 0)
		if started {
			w.wanted.follow(ctx, v, keys)
			w.write()
		}
	}
}

// mayStart reports whether there is data to write. A state file may be older than the
// inherited rules, so it replaces them only once Nomad has failed to answer.
func mayStart(home *view.Cluster, inherited bool) bool {
	return home.Unusable == nil && (!inherited || home.Status.Synced || home.Status.Problem != "")
}

// awaitLock returns false if ctx ends first.
func (r *Router) awaitLock(ctx context.Context) bool {
	began, pause := time.Now(), lockRetry
	for {
		err := r.kernel.lock()
		if err == nil {
			return true
		}
		if time.Since(began) > lockPatience {
			r.answers.Store(newAnswers()) // We do not learn what the other does with the addresses.
			r.fail(err)
			pause = checkInterval
		}
		if !wait.Sleep(ctx, pause) {
			return false
		}
	}
}

func (r *Router) fail(err error) {
	if r.failure.Swap(&err) == nil {
		r.options.Log.Errorf("Cannot write the rules of virtual addresses, so they do not follow Nomad. Other names are not affected: %v", err)
	}
}

func (r *Router) succeed() {
	if r.failure.Swap(nil) != nil {
		r.options.Log.Infof("The rules of virtual addresses follow Nomad again")
	}
}
