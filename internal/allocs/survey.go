package allocs

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// A task may start long after its link is made, and must be known before the servers go down.
	// So a link with no allocation is looked at again, after half of its age within these bounds.
	checkInterval, longestPause = time.Second, time.Minute
	// surveyShare keeps surveys, which any client can ask for, to one part in so many of the time.
	surveyShare               = 10
	shortestRest, longestRest = 2 * time.Millisecond, 250 * time.Millisecond
)

// neighbor is what is at the far end of a link.
type neighbor struct {
	since     time.Time
	addresses []netip.Addr
	// allocs has several only if a task has joined the network of another allocation.
	allocs       []string
	hasProcesses bool
}

// Run keeps the Tracker current until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	var reader sync.WaitGroup
	defer reader.Wait()
	reader.Go(func() { t.owners.run(ctx) })

	checks := time.NewTicker(checkInterval)
	defer checks.Stop()
	for {
		began := time.Now()
		t.survey()
		wait.Sleep(ctx, min(max(time.Since(began)*(surveyShare-1), shortestRest), longestRest))
		for due, waiting := began.Add(t.pause()), true; waiting; {
			select {
			case <-t.wake:
				waiting = false
			case <-checks.C:
				waiting = !t.kernel.changed() && time.Now().Before(due)
			case <-ctx.Done():
				return
			}
		}
	}
}

func (t *Tracker) pause() time.Duration {
	pause := longestPause
	for _, n := range t.neighbors {
		if len(n.allocs) == 0 {
			pause = min(pause, time.Since(n.since)/2)
		}
	}
	return pause
}

func (t *Tracker) survey() {
	this := t.next.Swap(&survey{done: make(chan struct{})})
	defer close(this.done)
	if t.kernel.changed() {
		t.clients.Store(nil)
		t.kernel.forgetChanges()
	}
	links, linksErr := t.kernel.links()
	own, ownErr := t.kernel.ownAddresses()
	err := errors.Join(linksErr, ownErr)
	if err != nil && !t.failing {
		t.log.Errorf("Cannot list this node's links, so short names get no answer: %v", err)
	}
	if t.failing = err != nil; t.failing {
		return
	}
	t.followLinks(links)
	this.result = t.listClients(own)
	t.clients.Store(&this.result)
}

// followLinks looks behind the links whose allocation is not known yet.
func (t *Tracker) followLinks(links []link) {
	neighbors, wanted := make(map[link]*neighbor, len(links)), map[int32]bool{}
	for _, l := range links {
		n := t.neighbors[l]
		if n == nil {
			n = &neighbor{since: time.Now()}
		}
		neighbors[l] = n
		if len(n.allocs) == 0 {
			if n.addresses = t.kernel.addresses(l); len(n.addresses) > 0 {
				wanted[l.netns] = true
			}
		}
	}
	t.neighbors = neighbors
	if len(wanted) == 0 {
		return
	}
	found := t.kernel.allocations(wanted)
	for l, n := range neighbors {
		if wanted[l.netns] && len(n.addresses) > 0 {
			n.allocs, n.hasProcesses = found[l.netns]
			n.addresses = t.kernel.addresses(l) // They are complete only once a task runs.
		}
	}
}

func (t *Tracker) listClients(own []netip.Addr) clients {
	var present []string
	for n := range maps.Values(t.neighbors) {
		present = append(present, n.allocs...)
	}
	owners := t.owners.of(present)

	all := clients{}
	for n := range maps.Values(t.neighbors) {
		var client Client
		if len(n.allocs) > 0 {
			owner, known := owners[n.allocs[0]]
			if known && !slices.ContainsFunc(n.allocs, func(alloc string) bool { return owners[alloc].Namespace != owner.Namespace }) {
				client = Client{Task, owner}
			}
		} else if n.hasProcesses {
			client.Kind = Container
		}
		for _, ip := range n.addresses {
			if other, shared := all[ip]; shared && other != client {
				all[ip] = Client{}
			} else {
				all[ip] = client
			}
		}
	}
	for _, ip := range own {
		all[ip] = Client{Kind: Node}
	}
	return all
}
