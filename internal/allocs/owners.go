package allocs

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// maxDeparted is how many allocations are remembered that have no link just now,
	// as while their task restarts.
	maxDeparted = 256
	// The first pause is for a server that has not yet learned of the allocation.
	firstRetry, longestRetry = 50 * time.Millisecond, 30 * time.Second
	// warnAfter is when a client that asks again would have given up.
	warnAfter = 10 * time.Second
)

// owners asks Nomad once for each allocation. What a task says of itself would not do,
// since a job may set any variable or label.
type owners struct {
	Options
	learned func()
	wake    wait.Signal

	mu    sync.Mutex
	known map[string]*knownOwner
	// wanted are the allocations on the node that are not known.
	wanted map[string]*attempts
	// surveys counts the calls of of.
	surveys uint64
}

type knownOwner struct {
	registry.Owner
	lastSurvey uint64
}

type attempts struct {
	first, next time.Time
	warned      bool
}

func newOwners(options Options, learned func()) *owners {
	o := &owners{Options: options, learned: learned, wake: wait.NewSignal(), known: map[string]*knownOwner{}}
	if o.File == "" {
		return o
	}
	saved, err := load(o.File)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		o.Log.Warningf("Ignoring the file %q, so Nomad is asked again whose each allocation is: %v", o.File, err)
	}
	o.add(saved)
	return o
}

func (o *owners) add(more map[string]registry.Owner) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for alloc, owner := range more {
		o.known[alloc] = &knownOwner{owner, o.surveys}
		delete(o.wanted, alloc)
	}
}

func (o *owners) all() map[string]registry.Owner {
	o.mu.Lock()
	defer o.mu.Unlock()
	all := make(map[string]registry.Owner, len(o.known))
	for alloc, known := range o.known {
		all[alloc] = known.Owner
	}
	return all
}

func (o *owners) inherit(predecessor *owners) { o.add(predecessor.all()) }

// of takes all allocations on the node. It returns those that are known, and has the rest read.
func (o *owners) of(present []string) map[string]registry.Owner {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.surveys++
	found, wanted := map[string]registry.Owner{}, map[string]*attempts{}
	for _, alloc := range present {
		if known := o.known[alloc]; known != nil {
			found[alloc], known.lastSurvey = known.Owner, o.surveys
		} else if wanted[alloc] = o.wanted[alloc]; wanted[alloc] == nil {
			wanted[alloc] = &attempts{first: time.Now()}
			o.wake.Send()
		}
	}
	o.wanted = wanted
	if surplus := len(o.known) - len(found) - maxDeparted; surplus > 0 {
		byAge := slices.SortedFunc(maps.Keys(o.known), func(a, b string) int { return int(o.known[a].lastSurvey - o.known[b].lastSurvey) })
		for _, alloc := range byAge[:surplus] {
			delete(o.known, alloc)
		}
	}
	return found
}

// nextWanted returns nil if all are known.
func (o *owners) nextWanted() (alloc string, tries *attempts) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for other, its := range o.wanted {
		if tries == nil || its.next.Before(tries.next) {
			alloc, tries = other, its
		}
	}
	return alloc, tries
}

func (o *owners) run(ctx context.Context) {
	for unsaved := false; ; {
		alloc, tries := o.nextWanted()
		if ctx.Err() == nil && tries != nil && !time.Now().Before(tries.next) {
			unsaved = o.read(ctx, alloc, tries) || unsaved
			continue
		}
		if unsaved && o.File != "" {
			if err := save(o.File, o.all()); err != nil {
				o.Log.Warningf("Cannot write the file %q, so short names would not outlive a restart while Nomad is down: %v", o.File, err)
			}
		}
		unsaved = false
		var due time.Time
		if tries != nil {
			due = tries.next
		}
		if !o.wake.WaitUntil(ctx, due) {
			return
		}
	}
}

func (o *owners) read(ctx context.Context, alloc string, tries *attempts) (learned bool) {
	owner, err := o.Nomad.Owner(ctx, alloc)
	if err == nil {
		o.add(map[string]registry.Owner{alloc: owner})
		o.learned()
		return true
	}
	failingFor := time.Since(tries.first)
	tries.next = time.Now().Add(min(max(failingFor, firstRetry), longestRetry))
	if failingFor >= warnAfter && !tries.warned && ctx.Err() == nil {
		tries.warned = true
		o.Log.Warningf("The allocation %s gets no answer for short names, since Nomad does not say its namespace: %v. "+
			"To fix: bring the servers back, or give the token read-job in that namespace", alloc, err)
	}
	return false
}
