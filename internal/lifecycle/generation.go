// Package lifecycle builds the parts behind each stanza, starts them, and hands them over in a reload.
//
// In a reload the new generation starts before the old one stops. A part is then either
// shared, and both use it (shared.go), or exclusive, and waits its turn (exclusive.go).
package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/allocs"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/watch"
	"github.com/corednsnomad/coredns-nomad/internal/xfr"
)

// features are built in this order. Each has a file of its own.
var features = []feature{
	{build: buildMemory},
	{build: buildSecrets},
	{build: buildClusters},
	{build: buildPeers, conflict: peersConflict},
	{build: buildViews},
	{build: buildPublishers, conflict: publishersConflict},
	{build: buildSavers, conflict: stateFilesConflict},
	{build: buildRouter, conflict: routersConflict},
	{build: buildClients},
	{build: buildCapturer, conflict: capturersConflict},
	{build: buildStatus},
	{build: buildPages, conflict: pagesConflict},
}

type feature struct {
	// build adds the feature's parts to the generation, and starts none.
	build func(*Generation) error
	// conflict, if any, says why two stanzas cannot be in one Corefile.
	conflict func(a, b *config.Config) error
}

// part is something that runs. It is stopped once, even if it was never started.
type part struct{ start, stop func() }

// Generation is all the stanzas of one load of the Corefile.
type Generation struct {
	blocks []*Block
	// parts start in order, and stop in reverse.
	parts     []part
	readiness []func() bool
	clients   *allocs.Tracker
	// started is set when start-up has finished waiting for Nomad.
	started, stopped atomic.Bool
}

// process is what must outlive a reload, which only package-level state does.
var process struct {
	// mu is held while parts are built, started or stopped.
	mu sync.Mutex
	// running are the generations that have not stopped, oldest first.
	running []*Generation
	// newest is the last of them to have finished starting, or was if there is none.
	newest  atomic.Pointer[Generation]
	serials xfr.Serials
}

// Add takes a stanza during set-up, unless it conflicts with another.
func (g *Generation) Add(b *Block) error {
	for _, other := range g.blocks {
		for _, f := range features {
			if f.conflict == nil {
				continue
			}
			if err := f.conflict(b.Config, other.Config); err != nil {
				return err
			}
		}
		nestZones(b.Config, other.Config)
	}
	// Those with a state file come first, so that a cluster which blocks share starts from it.
	place := len(g.blocks)
	if b.StateFile != "" {
		place = 0
	}
	g.blocks = slices.Insert(g.blocks, place, b)
	return nil
}

func (g *Generation) start() error {
	began := time.Now()
	if err := g.buildAndStart(); err != nil {
		g.stop()
		return err
	}
	for _, b := range g.blocks {
		b.AwaitData(context.Background(), began)
	}
	// Not sooner, since the servers listen only once we return.
	g.started.Store(true)
	process.newest.Store(g)
	return nil
}

func (g *Generation) buildAndStart() error {
	process.mu.Lock()
	defer process.mu.Unlock()
	process.running = append(process.running, g)
	for _, f := range features {
		if err := f.build(g); err != nil {
			return err
		}
	}
	for _, p := range g.parts {
		p.start()
	}
	return nil
}

// run adds loops that last as long as the generation.
func (g *Generation) run(list ...Loop) {
	l := &loops{list: list}
	g.parts = append(g.parts, part{l.start, func() { l.stop() }})
}

// stop is safe to repeat.
func (g *Generation) stop() {
	process.mu.Lock()
	defer process.mu.Unlock()
	if g.stopped.Swap(true) {
		return
	}
	process.running = slices.DeleteFunc(process.running, func(other *Generation) bool { return other == g })
	if len(process.running) > 0 {
		process.newest.CompareAndSwap(g, process.running[len(process.running)-1])
	}
	for _, p := range slices.Backward(g.parts) {
		p.stop()
	}
}

// Ready speaks for all stanzas, since the ready plugin asks only the last.
func (g *Generation) Ready() bool {
	if !g.started.Load() {
		g = process.newest.Load() // In a reload, the old generation still answers the queries.
	}
	return g != nil && !slices.ContainsFunc(g.readiness, func(ready func() bool) bool { return !ready() })
}

// Accepted reports whether each stanza that is served has had data from Nomad, which alone can judge
// some options. It fails if Nomad has rejected one.
func Accepted() (bool, error) {
	accepted := true
	for _, g := range loaded() {
		if !g.started.Load() {
			return false, nil
		}
		for _, b := range g.blocks {
			home := b.Live.Current().Home().Status
			if !home.Loaded && home.Problem == watch.FilterRejected {
				return false, fmt.Errorf("%s: %s", home.Problem, home.LastError)
			}
			accepted = accepted && home.Synced
		}
	}
	return accepted, nil
}
