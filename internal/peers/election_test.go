package peers

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func (w *world) watchesStarted() (total int) {
	w.change(func() {
		for _, h := range w.hosts {
			total += h.watches
		}
	})
	return total
}

func TestAtSizeOfAWholeClusterThatStartsAtOnceOnlyTheHubsWatch(t *testing.T) {
	running(t, 24, func(w *world) {
		w.set("web", 5)
		w.within(100*time.Millisecond, w.isSettled, w.isCovered)
		w.throughout(time.Minute, w.isSettled)
		if started := w.watchesStarted(); started != 3 {
			w.t.Errorf("%d watches were started, want 3", started)
		}
		for _, h := range w.hosts[3:] {
			if h.requests() > 2 {
				w.t.Errorf("the follower %s made the requests %v, want at most 2", h, h.agent.Requests())
			}
		}
	})
}

// Else a standby would take the vacancy that it sees for a real one.
func TestAHubCallsAPeerAboveItOnceASecond(t *testing.T) {
	story(t, 2, func(w *world) {
		w.hosts[0].registered, w.hosts[1].registered = true, true
		w.register()
		w.hosts[1].start()
		time.Sleep(10 * time.Second)
		before := w.network.dialCount()
		time.Sleep(100 * time.Second)
		if calls := w.network.dialCount() - before; calls < 80 || calls > 101 {
			w.t.Errorf("it called %d times in 100 s", calls)
		}
	})
}

func TestTheFirstPeerStartsBeforeItIsRegistered(t *testing.T) {
	story(t, 2, func(w *world) {
		first, second := w.hosts[1], w.hosts[0]
		first.start()
		w.within(3*time.Second, w.areCurrent(w.live()))
		if status := first.group.Status(); status.Role != Alone {
			w.t.Errorf("got %v, want it alone", status)
		}
		w.within(0, w.logged(`No instance of "dns" is registered at `+first.address()))
		first.registered, second.registered = true, true
		w.register()
		second.start()
		w.within(3*time.Second, w.isSettled)
	})
}

func TestAtSizeLostHubsAreReplacedAndTakeOverAgain(t *testing.T) {
	faults := map[string]struct{ begin, end func(h *host) }{
		"killed": {(*host).kill, (*host).start},
		"cut off": {
			func(h *host) { h.world.network.move(h.ip, 1+slices.Index(h.world.hosts, h)) },
			func(h *host) { h.world.network.move(h.ip, 0) },
		},
		"without Nomad": {func(h *host) { h.agent.SetDown(true) }, func(h *host) { h.agent.SetDown(false) }},
	}
	for name, fault := range faults {
		for _, lost := range []int{1, 3} {
			t.Run(fmt.Sprint(lost, " ", name), func(t *testing.T) {
				running(t, 12, func(w *world) {
					for _, h := range w.hosts[:lost] {
						fault.begin(h)
					}
					w.set("web", 3)
					rest := w.hosts[lost:]
					w.within(15*time.Second, func() error {
						if slices.ContainsFunc(rest[:3], func(h *host) bool { return !h.group.Watching() }) {
							return fmt.Errorf("not all of %v are hubs", rest[:3])
						}
						return nil
					})
					w.within(15*time.Second, w.hubsAre(rest[:3], rest), w.areCurrent(rest))
					w.throughout(time.Minute, w.hubsAre(rest[:3], rest), w.areCurrent(rest))

					for _, h := range w.hosts[:lost] {
						fault.end(h)
					}
					w.within(20*time.Second, w.isSettled, w.isCovered)
				})
			})
		}
	}
}

func TestAHubThatLosesNomadFollowsAnother(t *testing.T) {
	running(t, 5, func(w *world) {
		w.hosts[0].agent.SetDown(true)
		w.set("web", 3)
		w.within(15*time.Second, w.hubsAre(w.hosts[1:4], w.hosts), w.areCurrent(w.hosts))
	})
}

func TestAtSizeEachSideOfAPartitionHasHubsUntilItHeals(t *testing.T) {
	running(t, 12, func(w *world) {
		near, far := w.hosts[:5], w.hosts[5:]
		for _, h := range far {
			w.network.move(h.ip, 1)
		}
		w.set("web", 3)
		w.within(20*time.Second, w.hubsAre(near[:3], near), w.hubsAre(far[:3], far), w.areCurrent(w.hosts))
		w.network.heal()
		w.within(20*time.Second, w.isSettled, w.isCovered)
	})
}

func TestAtSizePeersThatReachNoPeerWatchNomadUntilTheyDo(t *testing.T) {
	running(t, 24, func(w *world) {
		for i, h := range w.hosts {
			w.network.move(h.ip, i)
		}
		time.Sleep(30 * time.Second)
		w.set("web", 3)
		w.within(time.Second, w.areCurrent(w.hosts))
		if covering := w.covering("a node without a peer"); len(covering) > 3 {
			w.t.Errorf("%v poll other nodes, want only the first 3", covering)
		}

		w.network.heal()
		w.within(20*time.Second, func() error {
			links, possible := 0, len(w.hosts)*(len(w.hosts)-1)
			for _, h := range w.hosts {
				if h.group.Watching() {
					links += h.group.Status().Hubs - 1
				}
			}
			if links > possible*2/3 {
				w.t.Fatalf("the hubs have made %d of %d possible links", links, possible)
			}
			return w.isSettled()
		})
	})
}

func TestAtSizeARollingUpdateOfThePeers(t *testing.T) {
	running(t, 12, func(w *world) {
		for _, h := range w.hosts {
			h.save()
			h.kill()
			h.registered = false
			w.register()
			time.Sleep(500 * time.Millisecond)
			h.port++
			h.start()
			time.Sleep(50 * time.Millisecond)
			h.registered = true
			w.register()
			w.within(3*time.Second, w.areCurrent([]*host{h}))
			time.Sleep(3 * time.Second)
		}
		w.within(5*time.Second, w.isSettled, w.isCovered)
		if started := w.watchesStarted(); started > 3+2*3 {
			w.t.Errorf("%d watches were started, want 3 and at most two for each hub that was replaced", started)
		}
	})
}

func TestPeersThatDifferInSelectionFormTwoGroups(t *testing.T) {
	story(t, 10, func(w *world) {
		var groups [2][]*host
		for i, h := range w.hosts {
			h.registered, groups[i%2] = true, append(groups[i%2], h)
			if i%2 == 1 {
				h.selection.Namespaces = []string{"default"}
			}
		}
		w.register()
		for _, h := range w.hosts {
			h.start()
		}
		w.within(20*time.Second, w.hubsAre(groups[0][:3], groups[0]), w.hubsAre(groups[1][:3], groups[1]), w.areCurrent(w.hosts),
			w.logged("the two peers differ in their clusters, namespaces"))
	})
}

func TestPeersThatTheirOwnSelectionLeavesOut(t *testing.T) {
	story(t, 6, func(w *world) {
		w.change(func() { w.nomad.Set("prod", "api", registry.Registration{Address: "10.2.0.1", Port: 80}) })
		for _, h := range w.hosts {
			h.registered, h.selection.Namespaces = true, []string{"prod"}
		}
		w.register()
		for _, h := range w.hosts {
			h.start()
		}
		w.within(5*time.Second, w.hubsAre(w.hosts[:3], w.hosts))
		w.hosts[0].kill()
		w.within(15*time.Second, w.hubsAre(w.hosts[1:4], w.live()))
		if services := w.hosts[5].dump().Services; len(services) != 1 {
			w.t.Errorf("a follower has %v, want only api", services)
		}
	})
}

func TestPeersTurnToNomadInTheOrderOfTheirRank(t *testing.T) {
	for _, canWait := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			elections := make([]election, 1000)
			for i := range elections {
				elections[i].stretch = 1
			}
			for second := range 20 {
				watching := 0
				for rank := range elections {
					if elections[rank].shouldWatch(position{rank: rank, hubs: 3, needed: 3}, canWait, nil) {
						watching = rank + 1
					}
				}
				if watching < 3+second/2 || watching > 3+50*max(second-3, 0)+second {
					t.Errorf("after %d s without a hub, %d of 1,000 peers watch Nomad; they can wait: %t", second, watching, canWait)
				}
				time.Sleep(time.Second)
			}
		})
	}
}

func TestTheNumberOfHubs(t *testing.T) {
	for _, c := range []struct{ option, peers, want int }{{0, 1, 3}, {0, 900, 3}, {0, 901, 4}, {0, 10000, 34}, {5, 10000, 5}, {1, 12, 1}} {
		if got := (&directory{hubs: c.option}).wantedHubs(c.peers); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

// Two releases that ranked differently would each wait for the other's hubs.
func TestTheRankingIsPartOfTheProtocol(t *testing.T) {
	ranking := newRanking([]registry.Registration{
		{Node: "a", Address: "192.0.2.1", Port: 1},
		{Node: "b", Address: "::ffff:192.0.2.2", Port: 1},
		{Node: "c", Address: "2001:db8::3", Port: 1},
		{Node: "c", Address: "2001:db8::3", Port: 2},
		{Node: "d", Address: "192.0.2.1", Port: 1},
		{Node: "e", Address: "dns.example.com", Port: 1},
		{Node: "f", Address: "192.0.2.6"},
	}, "")
	// The SHA-256 of c, b and a start with 2e, 3e and ca.
	want := []member{{"[2001:db8::3]:1", "c"}, {"192.0.2.2:1", "b"}, {"192.0.2.1:1", "a"}, {"[2001:db8::3]:2", "c"}}
	if !slices.Equal(ranking.members(), want) {
		t.Errorf("got %v, want %v", ranking.members(), want)
	}
}
