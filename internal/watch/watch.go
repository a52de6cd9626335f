// Package watch keeps a copy of one Nomad region's services current.
//
// A blocking query on the list of services reliably says that something changed,
// but not what. The event stream says what, but loses events, so an event only
// causes a fetch of its service, which for a large one is put off. When the list is ahead
// of the events, a resync fetches all services. docs/internals/watch.md has the whole story.
//
// One goroutine, Run, owns all state. Every request runs on a goroutine of its own
// and hands its outcome back as a function for Run to call.
package watch

import (
	"context"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Options configure a Watcher.
type Options struct {
	registry.Selection
	Client *nomadapi.Client
	// Seed is what was known before. It is already delivered, and may be empty.
	Seed registry.Dump
	// ObserveSync is told how long it took to catch up with Nomad.
	ObserveSync func(kind SyncKind, took time.Duration)
	// Memory is the cluster's share for records, into which the Seed must fit.
	Memory *memory.Account
	Log    registry.Logger
}

// Watcher follows one region.
type Watcher struct {
	Options

	mirror   mirror
	list     listState
	stream   streamState
	fetches  fetchState
	patches  patchState
	nodes    nodeState
	progress progress

	requests sync.WaitGroup
	outcomes chan func()
}

// New returns a watcher that does nothing until Run.
func New(options Options) *Watcher {
	w := &Watcher{Options: options, outcomes: make(chan func(), outcomeBacklog)}
	w.list = listState{index: options.Seed.Status.Index, highest: max(options.Seed.Status.Index, options.Seed.Status.Newest)}
	w.nodes = newNodeState(options.Seed, options.Nodes)
	room := options.Memory.Scratch()
	room.SetUsed(sizeOf(w.nodes.current))
	w.mirror = newMirror(options.Seed.Services, room)
	w.fetches = newFetchState()
	w.patches = patchState{least: largeService}
	w.progress = newProgress(options.Seed.Status)
	w.Seed = registry.Dump{} // Or it would keep the first registrations in memory for good.
	return w
}

// outcomeBacklog lets the event stream be read while a large change is delivered.
const outcomeBacklog = 1024

// Run implements registry.Source. It returns when all its requests have.
func (w *Watcher) Run(ctx context.Context, onUpdate func(registry.Update)) {
	defer w.requests.Wait()
	defer w.Memory.SetLeavingOut(false)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case handle := <-w.outcomes:
			handle()
		}
		next := alarm{now: time.Now()}
		w.checkMissedEvents(&next)
		w.confirmPatches(&next)
		w.startList(ctx, &next)
		w.startStream(ctx, &next)
		w.startFetches(ctx, &next)
		w.startNodes(ctx, &next)
		w.flush(onUpdate)
		timer.Reset(next.delay())
	}
}

// report hands an outcome to Run, which drops it if it has canceled the request.
func (w *Watcher) report(ctx context.Context, handle func()) {
	select {
	case w.outcomes <- func() {
		if ctx.Err() == nil {
			handle()
		}
	}:
	case <-ctx.Done():
	}
}
