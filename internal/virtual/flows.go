package virtual

import (
	"context"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// A sweep reads the kernel's whole list of flows, so they are spaced: by sweepPause, or
// on a node with very many flows so that they take a tenth of the time at most.
const (
	sweepPause     = time.Second
	sweepPauseRate = 9
)

// flow is a UDP exchange that the kernel tracks.
type flow struct {
	asked, reached netip.AddrPort
}

// sweeper makes the kernel forget the flows to instances that have left. The kernel
// applies rules to a flow's first packet alone, and a client that keeps sending from
// one port would never get another instance.
type sweeper struct {
	kernel kernel
	log    registry.Logger
	wake   wait.Signal

	mu sync.Mutex
	// due has the present rules of the addresses to sweep.
	due rules
	// whole is set if due is the whole table, so that any other address has no rule.
	whole bool
}

// replaced is called after the whole table was written. While there was none, flows
// may have begun that were not translated at all.
func (s *sweeper) replaced(all rules) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due, s.whole = maps.Clone(all), true
	s.wake.Send()
}

// updated is called after some rules were changed.
func (s *sweeper) updated(before, after rules) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for address, rule := range after {
		_, due := s.due[address]
		if due || s.whole || rule.routes.dropsAnyOf(before[address].routes) {
			s.due[address] = rule
			s.wake.Send()
		}
	}
}

func (s *sweeper) take() (due rules, whole bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	due, whole = s.due, s.whole
	s.due, s.whole = rules{}, false
	return due, whole
}

// putBack asks for a sweep again, with whatever has been written since.
func (s *sweeper) putBack(due rules, whole bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.whole {
		maps.Copy(due, s.due)
		s.due, s.whole = due, whole
	}
	s.wake.Send()
}

func (s *sweeper) run(ctx context.Context) {
	failing := false
	for s.wake.Wait(ctx) {
		began := time.Now()
		due, whole := s.take()
		err := s.sweep(due, whole)
		if err != nil {
			s.putBack(due, whole)
		}
		if err != nil && !failing {
			s.log.Warningf("UDP flows to virtual addresses may stay with instances that have left: %v", err)
		}
		failing = err != nil
		wait.Sleep(ctx, max(sweepPause, sweepPauseRate*time.Since(began)))
	}
}

func (s *sweeper) sweep(due rules, whole bool) error {
	if len(due) == 0 && !whole {
		return nil
	}
	return s.kernel.forgetFlows(whole, func(f flow) bool {
		rule, found := due[f.asked.Addr()]
		return (found || whole) && !rule.routes.leadsTo(f.asked.Port(), f.reached)
	})
}
