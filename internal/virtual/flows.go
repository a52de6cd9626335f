package virtual

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// A sweep reads the kernel's whole list of flows, so they are spaced: by sweepPause, or
// on a node with very many flows so that they take a tenth of the time at most.
const (
	sweepPause     = time.Second
	sweepPauseRate = 9
)

// sweeper makes the kernel forget the flows to instances that have left. The kernel
// applies rules to a flow's first packet alone, so a UDP client that keeps its port, or a
// TCP client that repeats its SYN, would never get another instance. An open TCP
// connection ends by itself when its instance does, and may go on until then.
type sweeper struct {
	*Router
	wake wait.Signal
	// tables has the rules as they were last written, and as they are being written.
	tables atomic.Pointer[[2]rules]
	// untranslated is set after a time without rules.
	untranslated atomic.Bool
}

func newSweeper(r *Router) *sweeper {
	s := &sweeper{Router: r, wake: wait.NewSignal()}
	s.written(newRules(), false)
	return s
}

func (s *sweeper) writing(next rules) { s.tables.Store(&[2]rules{s.tables.Load()[0], next}) }

func (s *sweeper) written(all rules, whole bool) {
	s.tables.Store(&[2]rules{all, all})
	if whole {
		s.untranslated.Store(true)
		s.wake.Send()
	}
}

func (s *sweeper) run(ctx context.Context) {
	failing := false
	for s.wake.Wait(ctx) {
		began, untranslated := time.Now(), s.untranslated.Swap(false)
		err := s.kernel.forgetFlows(untranslated, s.isStale)
		if err != nil {
			s.untranslated.CompareAndSwap(false, untranslated)
			s.wake.Send()
		}
		if err != nil && !failing {
			s.options.Log.Warningf("Flows to virtual addresses may stay with instances that have left: %v", err)
		}
		failing = err != nil
		wait.Sleep(ctx, max(sweepPause, sweepPauseRate*time.Since(began)))
	}
}

func (s *sweeper) isStale(flow nft.Flow) bool {
	if !s.options.Range.Contains(flow.Asked.Addr()) || flow.Answered && flow.Protocol != udp {
		return false
	}
	for _, table := range s.tables.Load() {
		if table.get(addressOf(flow.Asked.Addr())).routes().leadsTo(port{flow.Asked.Port(), flow.Protocol}, targetOf(flow.Reached)) {
			return false
		}
	}
	return true
}
