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
	// lockPatience is longer than another process takes to end.
	lockPatience = 30 * time.Second
)

// Run keeps the rules current until ctx ends. They then stay in force until their lease ends.
func (r *Router) Run(ctx context.Context) {
	defer r.kernel.close()
	if !r.awaitLock(ctx) {
		return
	}
	w, live := r.takeOver()
	pending, mappings := newChangeTracker(), w.wanted.mappings

	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { w.sweeper.run(ctx) })
	workers.Go(func() { r.saveHolders(ctx, w.holdersChanged) })
	workers.Go(func() { r.kernel.watchLinks(ctx, mappings.linksChanged.Send) })
	workers.Go(func() {
		for v, changed := range r.options.Live.Changes(ctx) {
			pending.add(v, changed)
		}
	})

	checks := time.NewTicker(checkInterval)
	defer checks.Stop()
	for started := false; ; {
		var mappingsDue <-chan time.Time
		if w.inStep {
			mappingsDue = time.After(time.Until(mappings.due))
		}
		select {
		case <-pending.wake:
		case <-mappingsDue:
		case <-mappings.linksChanged:
			mappings.hurry()
		case <-checks.C:
			w.maintain()
		case <-ctx.Done():
			return
		}
		v, keys := pending.take()
		started = started || v != nil && mayStart(v.Home(), live)
		if !started {
			v = nil
		}
		w.step(v, keys)
	}
}

// takeOver reports whether the rules that it has found were in force.
func (r *Router) takeOver() (w *writer, live bool) {
	inherited, live, err := r.inherit()
	if err != nil {
		r.options.Log.Warningf("Cannot read the rules of virtual addresses, so they will be written anew: %v", err)
	}
	if saved := r.loadHolders(live); saved.Len() > 0 {
		inherited = saved
	}
	w = newWriter(r, inherited)
	if live {
		w.adopt()
	}
	return w, live
}

// mayStart reports whether there is data to write. A state file may be older than the
// inherited rules, so it replaces them only once Nomad has failed to answer.
func mayStart(home *view.Cluster, inherited bool) bool {
	return home.Unusable == nil && (!inherited || home.Status.Synced || home.Status.Problem != "")
}

// awaitLock returns false if ctx ends first.
func (r *Router) awaitLock(ctx context.Context) bool {
	for began := time.Now(); ; {
		err := r.kernel.lock()
		if err == nil {
			return true
		}
		if time.Since(began) > lockPatience {
			r.answers.Store(newAnswers()) // We do not learn what the other does with the addresses.
			r.fail(err)
		}
		if !wait.Sleep(ctx, checkInterval) {
			return false
		}
	}
}

func (r *Router) fail(err error) {
	r.inForce.Store(false)
	if r.failure.Swap(&err) == nil {
		r.options.Log.Errorf("Cannot write the rules of virtual addresses, so they do not follow Nomad. Other names are not affected: %v", err)
	}
}

func (r *Router) succeed() {
	r.inForce.Store(true)
	if r.failure.Swap(nil) != nil {
		r.options.Log.Infof("The rules of virtual addresses follow Nomad again")
	}
}
