package health

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// longestGap returns the longest that any of the allocations went unpolled since the given time.
func (w *world) longestGap(regs []registry.Registration, since time.Time) (gap time.Duration) {
	for _, reg := range regs {
		last := since
		for _, at := range append(w.pollsOf(reg.Alloc), time.Now()) {
			if at.After(since) {
				gap, last = max(gap, at.Sub(last)), at
			}
		}
	}
	return gap
}

func TestWithinBudgetEveryAllocationKeepsItsInterval(t *testing.T) {
	for name, nodes := range map[string]int{"on one node": 1, "on many": 100} {
		t.Run(name, func(t *testing.T) {
			story(t, 50, func(t *testing.T, w *world) {
				start, regs := time.Now(), w.fleet("a", 250, passing)
				for i := range regs {
					regs[i].Node = fmt.Sprint(i % nodes)
				}
				w.load(regs...)
				time.Sleep(30 * time.Second)
				if gap := w.longestGap(regs, start); gap > interval+moment {
					t.Errorf("an allocation waited %s", gap)
				}
				w.wantLogged("Raise INTERVAL", 0)
			})
		})
	}
}

func TestShortBudgetPutsNewAndWithheldFirst(t *testing.T) {
	const rate = 10
	story(t, rate, func(t *testing.T, w *world) {
		bad := w.fleet("bad", 10, failing)
		regs := slices.Concat(w.fleet("good", 200, passing), bad)
		w.load(regs...)
		time.Sleep(time.Minute)
		start := time.Now()
		w.set("new", passing)
		w.register("web", append(regs, web("new"))...)
		w.after(3*time.Second/rate, web("new"), "withheld served")
		time.Sleep(time.Minute)
		if gap := w.longestGap(bad, start); gap > interval+time.Second {
			t.Errorf("a failing allocation waited %s", gap)
		}
		stats := w.Stats()
		if limit := uint64(121 * rate); stats.Polls > limit || stats.Polls < limit*9/10 {
			t.Errorf("%d polls, want just under %d", stats.Polls, limit)
		}
		if stats.OldestResult < 4*interval || stats.Allocations != 211 {
			t.Errorf("stats %+v", stats)
		}
		w.wantLogged("Raise INTERVAL", 1)
	})
}

func TestManyFailingAllocationsDoNotStarveTheRest(t *testing.T) {
	story(t, 10, func(t *testing.T, w *world) {
		start, good := time.Now(), w.fleet("good", 10, passing)
		w.load(slices.Concat(good, w.fleet("bad", 200, failing))...)
		time.Sleep(5 * time.Minute)
		if gap := w.longestGap(good, start); gap > interval+fairTurn*210*time.Second/10 {
			t.Errorf("a passing allocation waited %s", gap)
		}
	})
}

func TestAllocationWithoutChecksIsPolledRarely(t *testing.T) {
	story(t, 50, func(t *testing.T, w *world) {
		w.load(web("a"))
		time.Sleep(time.Hour)
		if stats := w.Stats(); stats.Polls > 16 || stats.OldestResult != 0 {
			t.Errorf("stats after an hour: %+v", stats)
		}
		w.set("a", failing)
		w.after(rareInterval+moment, web("a"), "served withheld")
	})
}

func TestFrozenNodesDelayNoOther(t *testing.T) {
	for name, tc := range map[string]struct {
		nodes int
		slack time.Duration
	}{
		"one":    {nodes: 1, slack: moment},
		"twelve": {nodes: 12, slack: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, 50, func(t *testing.T, w *world) {
				frozen, good := w.fleet("frozen", 60, passing), w.fleet("good", 40, passing)
				for i := range frozen {
					frozen[i].Node = fmt.Sprint(i % tc.nodes)
				}
				w.load(slices.Concat(frozen, good)...)
				time.Sleep(2 * interval)
				start := time.Now()
				for _, reg := range frozen {
					w.edit(func() { w.frozen[reg.Alloc] = true })
				}
				time.Sleep(time.Minute)
				if gap := w.longestGap(good, start); gap > interval+tc.slack {
					t.Errorf("an allocation on a sound node waited %s", gap)
				}
				w.wantLogged("No check results", tc.nodes)

				w.edit(func() { clear(w.frozen) })
				time.Sleep(2 * interval)
				if age := w.Stats().OldestResult; age > interval+moment {
					t.Errorf("after the thaw a result is %s old", age)
				}
			})
		})
	}
}

func TestDistantClusterIsNotTakenForFrozen(t *testing.T) {
	story(t, 50, func(t *testing.T, w *world) {
		w.edit(func() { w.delay[""] = 400 * time.Millisecond })
		regs := w.fleet("a", 40, failing)
		w.register("web", regs...)
		w.after(30*time.Second, regs[0], "withheld")
		if stats := w.Stats(); stats.Failures > 0 || stats.OldestResult > interval+time.Second {
			t.Errorf("stats %+v", stats)
		}
	})
}

func TestRandomChurnConvergesAndLeavesNothing(t *testing.T) {
	for seed := range uint64(20) {
		story(t, 50, func(t *testing.T, w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			services := []string{"web", "api", "db"}
			for range 200 {
				service := services[random.IntN(len(services))]
				var regs []registry.Registration
				for _, i := range random.Perm(20)[:random.IntN(10)] {
					reg := registration(fmt.Sprint(i), "group-g", service, "p")
					reg.Node, reg.Created = fmt.Sprint(i%6), random.Uint64N(2)
					reg.Tags = []string{"a", "b", "c", "dns.health=ignore"}[:random.IntN(5)]
					regs = append(regs, reg)
					w.set(reg.Alloc, failing, result("api", "success"))
					w.edit(func() {
						w.frozen[reg.Alloc] = random.IntN(8) == 0
						w.errs[reg.Alloc] = map[int]error{0: errors.New("500")}[random.IntN(8)]
					})
				}
				w.register(service, regs...)
				time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
			}
			w.edit(func() { clear(w.frozen); clear(w.errs) })
			time.Sleep(4 * interval)
			for _, service := range services {
				w.edit(func() {
					for _, reg := range w.regs[serviceKey(service)] {
						past, want := w.history[reg.ID], service != "web" || isIgnored(&reg)
						if past[len(past)-1] != want {
							t.Errorf("seed %d: %s served: %v, want %v", seed, reg.ID, past, want)
						}
					}
				})
				w.register(service)
			}
			time.Sleep(time.Second)
			synctest.Wait()
			stats := w.Stats()
			left := w.entries()
			if left != 0 || stats.Allocations != 0 || stats.Unreadable != 0 {
				t.Errorf("seed %d: %d entries left, stats %+v", seed, left, stats)
			}
		})
	}
}

// entries counts all that a Monitor holds.
func (m *Monitor) entries() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	count := len(m.services) + len(m.nodes) + len(m.awaited) + m.registrations
	for _, p := range m.pollers {
		count += p.instances + len(p.allocs) + len(p.nodes) + len(p.failing) + len(p.lookups) + p.byAge.Len() + p.unresponsive.Len() + p.blocked.Len()
	}
	return count
}

func TestErrorsThatLastAreRetriedRarelyAndLoggedOnce(t *testing.T) {
	story(t, 50, func(t *testing.T, w *world) {
		w.load(w.fleet("a", 10, passing)...)
		fail := func(err error) { w.edit(func() { w.errs["a1"] = err }) }
		for range 10 {
			fail(errors.New("500"))
			time.Sleep(interval)
			fail(nil)
			time.Sleep(interval)
		}
		fail(errors.New("403"))
		before := w.Stats().Failures
		time.Sleep(5 * time.Minute)
		failures := w.Stats().Failures - before
		w.edit(func() {
			if failures < 5 || failures > 12 || len(w.log) != 1 {
				t.Errorf("%d failed polls in 5 minutes, and the log %q", failures, w.log)
			}
		})
	})
}
