package peers

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestANodeWithoutAPeerIsCoveredByOneHub(t *testing.T) {
	running(t, 8, func(w *world) {
		gone, silent, hub := w.hosts[6], w.hosts[7], w.hosts[0]
		silent.fail("failing")
		w.set("web", 8)
		w.within(2*checkInterval, w.allKnow(silent.node, "failing"))
		gone.kill()
		gone.registered = false
		w.register()
		w.network.move(silent.ip, 1)
		silent.kill()
		w.within(silenceLimit+coverGrace+time.Second, w.isCovered, w.allKnow(silent.node, "failing"))

		want := map[string]Absence{gone.node: absentUnregistered, silent.node: absentSilent}
		if got := hub.group.NodesWithoutPeer(); !maps.Equal(got, want) {
			w.t.Errorf("a hub misses %v, want %v", got, want)
		}
		silent.fail("pending")
		w.within(2*checkInterval, w.allKnow(silent.node, "pending"))

		gone.start() // It is told of the verdicts that were reached before.
		w.within(2*time.Second, w.allKnow(silent.node, "pending"), w.isCovered)
	})
}

func TestNoPeerIsMissedOnANodeThatNomadWouldGiveNone(t *testing.T) {
	story(t, 4, func(w *world) {
		for _, h := range w.hosts {
			h.selection.Nodes = true
			w.nomad.SetNode(registry.Node{ID: h.node})
		}
		w.startAll()
		drained := w.hosts[3]
		w.nomad.SetNode(registry.Node{ID: "bare"})
		w.nomad.SetNode(registry.Node{ID: "away", Disconnected: true})
		w.nomad.SetNode(registry.Node{ID: drained.node, Ineligible: true})
		time.Sleep(5 * time.Second)
		if nodes := drained.dump().Nodes; !slices.Contains(nodes, registry.Node{ID: "away", Disconnected: true}) ||
			!slices.Contains(nodes, registry.Node{ID: drained.node, Ineligible: true}) {
			w.t.Errorf("a follower has the nodes %+v", nodes)
		}
		drained.kill()
		time.Sleep(5 * time.Second)
		if got, want := w.hosts[0].group.NodesWithoutPeer(), map[string]Absence{"bare": absentUnregistered}; !maps.Equal(got, want) {
			w.t.Errorf("a hub misses %v, want %v", got, want)
		}
	})
}

func TestANodesOwnReportCountsForMoreThanAHubs(t *testing.T) {
	running(t, 5, func(w *world) {
		last, follower := w.hosts[4], w.hosts[3]
		w.hosts[0].tell(last.node, "failing")
		time.Sleep(5 * time.Second)
		if reason, _, _ := follower.checker.state(last.node); reason != "" {
			w.t.Errorf("got %q, want the node's own verdict", reason)
		}
		last.fail("failing") // Or a hub's next poll, which may come at once, would say otherwise.
		last.kill()
		w.within(2*time.Second, w.allKnow(last.node, "failing"))
	})
}

// As when a partition heals, and a hub of the other side tells what it last polled.
func TestAHubsOwnReportCountsForMoreThanAnotherHubs(t *testing.T) {
	running(t, 2, func(w *world) {
		first, second := w.hosts[0], w.hosts[1]
		first.fail("failing")
		w.within(2*checkInterval, w.allKnow(first.node, "failing"))
		late := &wire.Report{Cluster: "home", Node: []byte(first.node), By: []byte(second.node)}
		err := first.group.hub.Load().takeReport(late, nil)
		if err != nil {
			w.t.Fatal(err)
		}
		second.kill()
		second.registered = false
		w.register()
		second.start()
		w.within(3*time.Second, w.hubsAre(w.hosts[:1], w.hosts), w.allKnow(first.node, "failing"))
	})
}

func TestAHubsReportOfLongAgoDoesNotTakeEffectWhenTheNodesPeerLeaves(t *testing.T) {
	running(t, 5, func(w *world) {
		last := w.hosts[4]
		w.hosts[0].tell(last.node, "failing")
		time.Sleep(time.Minute)
		last.kill()
		w.throughout(5*time.Second, func() error {
			if reason, _, _ := w.hosts[3].checker.state(last.node); reason != "" {
				return fmt.Errorf("got %q, want the node's own last verdict", reason)
			}
			return nil
		})
	})
}

// Else it would deny, for as long as it is alone, a name that has long recovered.
func TestAtSizeAHubThatNeitherHearsNorPollsOtherNodesLetsTheirVerdictsAge(t *testing.T) {
	running(t, 6, func(w *world) {
		w.hosts[0].kill()
		w.hosts[1].fail("failing")
		w.within(15*time.Second, w.hubsAre(w.hosts[1:4], w.live()), w.allKnow(w.hosts[1].node, "failing"))
		standby, follower := w.hosts[3], w.hosts[5]
		w.network.move(standby.ip, 1)
		w.network.move(follower.ip, 2)
		time.Sleep(20 * time.Second)
		for _, h := range []*host{standby, follower} {
			_, covers, connected := h.checker.state(w.hosts[1].node)
			if h.group.Status().Role != Alone || covers || connected {
				w.t.Errorf("%s has %v; it polls another node: %t, and expects reports: %t", h, h.group.Status(), covers, connected)
			}
		}
		w.hosts[1].fail("")
		time.Sleep(5 * time.Minute)
		w.within(0, w.doubt([]*host{standby, follower}, w.hosts[1]))
		w.network.heal()
		w.within(20*time.Second, w.isSettled, w.allKnow(w.hosts[1].node, ""))
	})
}

func (w *world) nobodyIsDropped() error {
	for _, h := range w.live() {
		for fault, count := range h.group.Dropped() {
			if count > 0 {
				return fmt.Errorf("%s has dropped a peer for the fault %s", h, fault)
			}
		}
	}
	return nil
}

// A job chooses the length of its registrations' IDs.
func TestVerdictsThatOutgrowAMessageHurtOnlyThemselves(t *testing.T) {
	for name, rank := range map[string]int{"on a hub": 0, "on a follower": 3} {
		t.Run(name, func(t *testing.T) {
			running(t, 4, func(w *world) {
				h, long := w.hosts[rank], registry.Verdict{ID: strings.Repeat("a", 64<<10), Reason: "failing"}
				h.checker.pad(slices.Repeat([]registry.Verdict{long}, 100)...)
				h.fail("failing")
				w.within(2*checkInterval, w.allKnow(h.node, "failing"), w.logged("Other peers serve the 85 with the longest"))
				w.throughout(10*time.Second, w.nobodyIsDropped, w.isSettled)
			})
		})
	}
}

func TestVerdictsThatChangeFasterThanAHubAllowsAreSentLessOften(t *testing.T) {
	story(t, 4, func(w *world) {
		follower := w.hosts[3]
		follower.checkInterval = 10 * time.Millisecond
		w.startAll()
		follower.checker.pad(registry.Verdict{ID: strings.Repeat("a", 100<<10)})
		for i := range 100 {
			follower.fail(fmt.Sprint("verdict ", i))
			time.Sleep(20 * time.Millisecond)
		}
		w.within(time.Second, w.allKnow(follower.node, "verdict 99"), w.nobodyIsDropped)
	})
}

func TestTheInstancesOfAnUnpluggedNodeAreInDoubtWithinTenSeconds(t *testing.T) {
	for name, rank := range map[string]int{"a hub": 0, "a follower": 7} {
		t.Run(name, func(t *testing.T) {
			story(t, 8, func(w *world) {
				w.set("web", 0) // Only the allocations that are named after their nodes hang.
				w.set("db", 0)
				w.startAll()
				dead, rest := w.hosts[rank], slices.Delete(slices.Clone(w.hosts), rank, rank+1)
				for range 2 {
					dead.unplug(true)
					w.within(10*time.Second, w.doubt(rest, dead))
					w.throughout(20*time.Second+pingPeriod/2, w.doubt(rest, dead), w.doubt([]*host{dead}))
					dead.unplug(false)
					w.within(time.Minute, w.doubt(w.hosts), w.isSettled)
					time.Sleep(10 * time.Second)
				}
			})
		})
	}
}

func TestAtSizeNoNodeIsDoubtedForItsPeerAloneOrWhenManyFallSilent(t *testing.T) {
	running(t, 8, func(w *world) {
		w.hosts[7].kill()
		w.throughout(time.Minute, w.doubt(w.live()))
		for _, h := range w.hosts[4:7] {
			h.unplug(true)
		}
		w.throughout(time.Minute, w.doubt(w.live()))
	})
}

func TestAFollowerIsToldOnlyOfNodesOnWhichThereIsNews(t *testing.T) {
	running(t, 10, func(w *world) {
		fails, recovers, follower := w.hosts[4], w.hosts[5], w.hosts[9]
		recovers.fail("failing")
		w.within(2*checkInterval, w.allKnow(recovers.node, "failing"))
		w.network.move(follower.ip, 1)
		fails.fail("failing")
		recovers.fail("")
		time.Sleep(silenceLimit)
		follower.checker.edit(func() { follower.checker.received = 0 })
		w.network.heal()
		w.within(5*time.Second, w.isSettled, w.allKnow(fails.node, "failing"), w.allKnow(recovers.node, ""))
		follower.checker.edit(func() {
			if follower.checker.received != 2 {
				w.t.Errorf("it got %d reports, want 2", follower.checker.received)
			}
		})
	})
}
