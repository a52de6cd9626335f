package health

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// peerOn returns a connected peer on the node of the allocation with that name.
func peerOn(t *testing.T, alloc string) *world {
	t.Helper()
	w := newWorld(t, Options{Rate: 50, Shared: true, LocalNode: web(alloc).Node}, nil)
	w.SetConnected(true)
	return w
}

// relay passes one peer's reports to others, until stop or the end of the test.
func relay(from *world, to ...*world) (stop func()) {
	ctx, cancel := context.WithCancel(from.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for report := range from.Reports(ctx) {
			for _, w := range to {
				w.Receive(report)
			}
		}
	})
	from.t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
}

func everyNode(string) bool { return true }

func TestEachPeerPollsItsOwnNodeAndTellsTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := peerOn(t, "a"), peerOn(t, "b")
		relay(a, b)
		relay(b, a)
		broken := failing
		broken.Name = "alive"
		a.set("a", broken)
		b.set("b", passing)
		a.load(web("a"), web("b"))
		b.load(web("a"), web("b"))
		b.after(moment, web("a"), "served withheld")
		b.wantReason(web("a"), "a check is failing, says node node-a: alive")
		a.wantReason(web("a"), "a check is failing, says node node-a: alive")
		b.after(time.Hour, web("a"), "served withheld")
		a.set("a", passing)
		b.after(interval+moment, web("a"), "served withheld served")
		if len(a.pollsOf("b")) > 0 || len(b.pollsOf("a")) > 0 {
			t.Error("a peer polled the other's node")
		}
	})
}

func TestLocalNodeWithoutPeersPollsEveryNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := newWorld(t, Options{Rate: 50}, nil)
		w := newWorld(t, Options{Rate: 50, LocalNode: "node-a", LocalAgent: agent}, nil)
		agent.set("a", passing)
		others := w.fleet("other", 100, failing)
		w.load(append(others, web("a"))...)
		w.after(interval, others[99], "served withheld")

		// The servers hang, which takes every slot that there is for them.
		for _, reg := range others {
			w.edit(func() { w.frozen[reg.Alloc] = true })
		}
		start := time.Now()
		time.Sleep(time.Minute)
		agent.set("a", failing)
		w.after(interval+moment, web("a"), "served withheld")
		if gap := agent.longestGap([]registry.Registration{web("a")}, start); gap > interval+moment || len(w.pollsOf("a")) > 0 {
			t.Errorf("the local agent went unasked for %s, and the servers were asked %d times", gap, len(w.pollsOf("a")))
		}
	})
}

func TestNewRegistrationOnAnotherNodeWaitsForItsVerdict(t *testing.T) {
	for name, tc := range map[string]struct {
		lag     time.Duration // of the follower behind the node's own peer
		results registry.Check
		want    string
	}{
		"it passes":                      {results: passing, want: "withheld served"},
		"it stays pending":               {results: pending, want: "withheld"},
		"its own peer learns of it late": {lag: -3 * time.Second, results: failing, want: "withheld"},
		"the verdict comes first":        {lag: 10 * time.Second, results: passing, want: "served"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				owner, follower := peerOn(t, "a"), peerOn(t, "b")
				relay(owner, follower)
				owner.set("a", tc.results)
				first, second := owner, follower
				if tc.lag <= 0 {
					first, second = follower, owner
				}
				first.register("web", web("a"))
				time.Sleep(tc.lag.Abs())
				second.register("web", web("a"))
				follower.after(moment, web("a"), tc.want)
				follower.after(time.Hour, web("a"), tc.want)
				if held := follower.nodes["node-a"].received; tc.results == passing && held != nil {
					t.Errorf("the follower still holds %+v", held)
				}
			})
		})
	}
}

func TestNewRegistrationIsNotWithheldForLongWhenNoVerdictComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ignored := peerOn(t, "self"), web("ignored")
		ignored.Tags = []string{"dns.health=ignore"}
		w.register("web", web("a"), ignored)
		w.after(0, ignored, "served")
		w.after(verdictWait-moment, web("a"), "withheld")
		w.after(moment, web("a"), "withheld served")

		w.SetConnected(false)
		time.Sleep(verdictWait)
		w.register("web", web("b"))
		w.after(0, web("b"), "served")
	})
}

func TestReportsAgeIntoDoubtsOnceTheyCannotArrive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := peerOn(t, "self")
		report := func(alloc, reason string) {
			w.Receive(registry.Report{Node: web(alloc).Node, Verdicts: []registry.Verdict{
				{Service: serviceKey("web"), ID: web(alloc).ID, Created: 1, Reason: reason},
			}})
		}
		report("bad", reasonFailing)
		report("repeated", reasonFailing)
		report("new", reasonNew)
		w.load(web("bad"), web("repeated"), web("new"))
		w.after(time.Hour, web("new"), "withheld")

		w.SetConnected(false)
		w.after(verdictWait, web("new"), "withheld served")
		w.SetConnected(true)
		report("repeated", reasonFailing)
		w.after(keepResult-verdictWait-moment, web("bad"), "withheld")
		w.wantDoubt(web("bad"), "")
		w.after(time.Hour, web("bad"), "withheld")
		w.wantDoubt(web("bad"), reasonUnread)
		w.wantDoubt(web("repeated"), "")

		w.register("web", web("repeated"))
		if held := w.Held(); !slices.Equal(held, []string{"node-repeated"}) {
			t.Errorf("it holds verdicts on %q", held)
		}
	})
}

func TestVerdictOnAFormerLifeDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, restarted := peerOn(t, "self"), web("a")
		restarted.Created++
		w.Receive(registry.Report{Node: "node-a", Verdicts: []registry.Verdict{{Service: serviceKey("web"), ID: restarted.ID, Created: 1}}})
		w.register("web", restarted)
		w.wantReason(restarted, reasonNew)
	})
}

func TestVerdictsSurviveEveryChangeOfPoller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owner, hub, follower := peerOn(t, "a"), peerOn(t, "hub"), peerOn(t, "b")
		regs := owner.fleet("a", 20, failing)
		for i := range regs {
			regs[i].Node = "node-a"
		}
		stop := relay(owner, hub, follower)
		relay(hub, follower)
		for _, w := range []*world{owner, hub, follower} {
			w.load(regs...)
		}
		time.Sleep(time.Minute)

		// The node's peer dies, and the hub's polls of the node fail.
		stop()
		for _, reg := range regs {
			hub.edit(func() { hub.errs[reg.Alloc] = errors.New("no path to node") })
		}
		hub.Cover(everyNode, nil)
		time.Sleep(time.Minute)
		follower.wantReason(regs[0], "a check is failing, says node node-hub")

		// It starts again, knowing nothing.
		restarted := peerOn(t, "a")
		restarted.fleet("a", 20, failing)
		restarted.load(regs...)
		hub.Cover(nil, nil)
		relay(restarted, hub, follower)
		time.Sleep(time.Hour)
		for _, reg := range regs {
			hub.after(0, reg, "served withheld")
			follower.after(0, reg, "served withheld")
		}
		follower.wantReason(regs[0], "a check is failing, says node node-a")
		if stats := hub.Stats(); stats.Allocations != 0 {
			t.Errorf("the hub still polls: %+v", stats)
		}
	})
}

func TestLateReportOfAFormerPollerIsCorrected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owner, follower := peerOn(t, "a"), peerOn(t, "b")
		relay(owner, follower)
		owner.set("a", passing)
		owner.load(web("a"))
		follower.load(web("a"))
		time.Sleep(time.Minute)
		late := registry.Report{Node: "node-a", By: "node-hub", Verdicts: []registry.Verdict{
			{Service: serviceKey("web"), ID: web("a").ID, Created: 1, Reason: reasonFailing},
		}}
		owner.Receive(late)
		follower.Receive(late)
		follower.after(handOverWait+moment, web("a"), "served withheld served")
		owner.after(0, web("a"), "served")
	})
}

func TestReceivedVerdictsSurviveAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owner, old := peerOn(t, "a"), peerOn(t, "b")
		relay(owner, old)
		owner.set("a", failing)
		owner.load(web("a"))
		old.load(web("a"))
		time.Sleep(time.Minute)
		old.register("web", web("a"), web("new"))

		w := newWorld(t, Options{Rate: 50, Shared: true, LocalNode: "node-b"}, old.Monitor)
		w.load(web("a"), web("new"))
		w.after(verdictWait, web("new"), "withheld served")
		w.after(time.Minute, web("a"), "withheld")
		time.Sleep(keepResult)
		w.wantDoubt(web("a"), reasonUnread) // Nobody has repeated it.
	})
}

func TestPeersAgreeAfterRandomChangesOfCoverage(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			peers := []*world{peerOn(t, "0"), peerOn(t, "1"), peerOn(t, "2")}
			for i, w := range peers {
				relay(w, slices.Delete(slices.Clone(peers), i, i+1)...)
			}
			var regs []registry.Registration
			fails := map[string]bool{}
			for range 100 {
				regs = nil
				for _, i := range random.Perm(20)[:random.IntN(15)] {
					reg := web(fmt.Sprint("a", i))
					reg.Node, reg.Created = fmt.Sprint("node-", i%6), random.Uint64N(2)
					regs, fails[reg.Alloc] = append(regs, reg), random.IntN(2) == 0
				}
				hub := random.IntN(len(peers))
				for i, w := range peers {
					for alloc, bad := range fails {
						w.set(alloc, map[bool]registry.Check{true: failing, false: passing}[bad])
					}
					w.register("web", regs...)
					w.Cover(func(node string) bool { return i == hub && node >= "node-3" }, nil)
				}
				time.Sleep(time.Duration(random.IntN(3000)) * time.Millisecond)
			}
			time.Sleep(2 * interval)
			synctest.Wait()
			for i, w := range peers {
				for _, reg := range regs {
					if past := w.history[reg.ID]; past[len(past)-1] == fails[reg.Alloc] {
						t.Errorf("seed %d: on peer %d, %s was served: %v", seed, i, reg.ID, past)
					}
				}
			}
			for _, w := range peers {
				w.register("web")
			}
			time.Sleep(keepResult + moment)
			for i, w := range peers {
				if left := w.entries(); left != 0 {
					t.Errorf("seed %d: peer %d has %d entries left", seed, i, left)
				}
			}
		})
	}
}

func TestAPeerThatRestartsInAnOutageGoesByTheLastVerdictsHoweverLateTheyCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		restarted, other, a := peerOn(t, "a"), peerOn(t, "b"), web("a")
		last := registry.Report{Node: a.Node, By: a.Node, Verdicts: []registry.Verdict{failingVerdict(serviceKey("web"), a)}}
		other.Receive(last)
		other.load(a)
		restarted.edit(func() { restarted.errs["a"] = errServersDown })
		restarted.load(a)
		time.Sleep(time.Second)
		restarted.Receive(last)
		relay(restarted, other)
		other.after(time.Hour, a, "withheld")
		restarted.after(0, a, "served withheld")
	})
}
