package peers

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestAtSizeWithTheServersDownFollowersAreAsStaleAsTheirHubs(t *testing.T) {
	running(t, 12, func(w *world) {
		w.setServersDown(true)
		w.within(3*time.Second, w.areStale(w.hosts[:3]))
		w.throughout(2*time.Minute, w.areStale(w.hosts), w.hubsAre(w.hosts[:3], w.hosts))
		hub, follower := w.hosts[0].dump().Status, w.hosts[11].dump().Status
		if (hub.Age()-follower.Age()).Abs() > 2*time.Second || hub.Problem != follower.Problem {
			w.t.Errorf("a hub has %+v, but a follower %+v", hub, follower)
		}
		w.setServersDown(false)
		w.set("web", 3)
		w.within(5*time.Second, w.isSettled)
		w.throughout(time.Minute, w.isSettled)
		if started := w.watchesStarted(); started != 3 {
			w.t.Errorf("%d watches were started, want the first 3 only", started)
		}
	})
}

func TestAFollowerIsStaleAtJustTheMomentsThatItsHubIs(t *testing.T) {
	running(t, 8, func(w *world) {
		agree := func() error {
			for _, follower := range w.hosts[3:] {
				followed := slices.IndexFunc(w.hosts, func(h *host) bool { return h.address() == follower.group.Status().Hub })
				if followed < 0 || isCurrent(follower.dump().Status) != isCurrent(w.hosts[followed].dump().Status) {
					return fmt.Errorf("%s has %v and %+v, unlike its hub", follower, follower.group.Status(), follower.dump().Status)
				}
			}
			return nil
		}
		w.setServersDown(true)
		w.throughout(30*time.Second, agree)
		w.within(0, w.areStale(w.hosts))
		w.setServersDown(false)
		w.throughout(30*time.Second, agree)
		w.within(0, w.isSettled)
	})
}

func TestWithTheServersDownVerdictsFlowAndHubsAreReplaced(t *testing.T) {
	running(t, 8, func(w *world) {
		w.setServersDown(true)
		time.Sleep(10 * time.Second)
		for _, h := range w.hosts[:3] {
			h.kill()
		}
		last := w.hosts[7]
		last.fail("failing")
		w.within(15*time.Second, w.hubsAre(w.hosts[3:6], w.live()), w.allKnow(last.node, "failing"))
		last.fail("")
		w.within(2*checkInterval, w.allKnow(last.node, ""))
	})
}

func TestAHubThatRestartsFromAnOldStateFileTakesNobodyBack(t *testing.T) {
	for _, serversDown := range []bool{false, true} {
		t.Run(fmt.Sprint("servers down ", serversDown), func(t *testing.T) {
			running(t, 6, func(w *world) {
				first := w.hosts[0]
				first.save()
				w.set("web", 3)
				w.set("db", 0)
				w.within(time.Second, w.isSettled)
				time.Sleep(5 * time.Second)
				w.setServersDown(serversDown)
				for _, h := range w.hosts[:3] {
					h.kill()
				}
				first.start()
				w.within(15*time.Second, w.hubsAre([]*host{first, w.hosts[3], w.hosts[4]}, w.live()))
				time.Sleep(time.Minute)
				w.setServersDown(false)
				w.within(10*time.Second, w.isSettled)
			})
		})
	}
}

func TestAPeerRejoinsFromItsStateFileWithTheServersDown(t *testing.T) {
	running(t, 6, func(w *world) {
		last := w.hosts[5]
		last.save()
		last.kill()
		w.set("web", 3)
		time.Sleep(5 * time.Second)
		w.setServersDown(true)
		last.start()
		w.within(time.Second, w.hubsAre(w.hosts[:3], w.hosts), func() error {
			if last.dump().Status.Index != w.hosts[0].dump().Status.Index {
				return errors.New("it has not got the change that it missed")
			}
			return nil
		})
	})
}

func TestAtSizeAHubThatIsBehindAndDoesNotKnowIsLeft(t *testing.T) {
	running(t, 12, func(w *world) {
		w.hosts[1].agent.Silence()
		w.set("web", 3)
		time.Sleep(time.Second)
		w.hosts[0].kill()
		w.hosts[2].kill()
		w.within(45*time.Second, w.isSettled)
	})
}

func TestARestoredSnapshotReachesEveryPeer(t *testing.T) {
	running(t, 6, func(w *world) {
		last := w.hosts[5]
		w.restoreAfter(func() {
			w.set("web", 3)
			time.Sleep(3 * time.Second)
			last.save()
			last.kill()
		})
		w.within(45*time.Second, w.isSettled)
		last.start() // Its state file is now ahead of Nomad.
		w.within(5*time.Second, w.isSettled)
	})
}

func TestAtSizeAFollowerWithoutAHubIsStaleFromWhenItLastHeard(t *testing.T) {
	running(t, 12, func(w *world) {
		last := w.hosts[11]
		last.agent.SetDown(true)
		w.network.move(last.ip, 1)
		cut := time.Now()
		w.within(silenceLimit+time.Second, w.areStale([]*host{last}))
		if status := last.dump().Status; status.StaleSince.After(cut) || status.Problem != noHubProblem {
			w.t.Errorf("it was cut off at %v, and has %+v", cut, status)
		}
	})
}

func TestAFollowerKeepsItsNodesUntilItsHubHasAny(t *testing.T) {
	story(t, 4, func(w *world) {
		stays, goes := registry.Node{ID: "stays", Name: "a", Address: "10.0.0.1"}, registry.Node{ID: "goes", Name: "b", Address: "10.0.0.2"}
		w.nomad.SetNode(stays)
		for _, h := range w.hosts {
			h.selection.Nodes = true
			h.agent.Intercept(nomadtest.Under("/v1/nodes", nomadtest.Fail(http.StatusInternalServerError, "not now")))
		}
		follower := w.hosts[3]
		follower.saved = registry.Dump{Nodes: []registry.Node{stays, goes}, Status: registry.Status{Loaded: true, NodesLoaded: true}}
		hasNodes := func(count int) func() error {
			return func() error {
				if dump := follower.dump(); !dump.Status.NodesLoaded || len(dump.Nodes) != count || !slices.Contains(dump.Nodes, stays) {
					return fmt.Errorf("it has the nodes %v, want %d; loaded is %t", dump.Nodes, count, dump.Status.NodesLoaded)
				}
				return nil
			}
		}
		w.startAll()
		w.set("web", 3)
		w.within(time.Second, w.isSettled, hasNodes(2))
		for _, h := range w.hosts {
			h.agent.Intercept(func(*http.Request) http.Handler { return nil })
		}
		w.within(time.Minute, hasNodes(1))
	})
}

func TestAStandbyThatIsSlowToLoadStaysAHub(t *testing.T) {
	running(t, 5, func(w *world) {
		standby := w.hosts[3]
		standby.agent.Intercept(func(r *http.Request) http.Handler {
			if nomadtest.Endpoint(r) == "list" && !r.URL.Query().Has("index") {
				time.Sleep(3 * time.Second)
			}
			return nil
		})
		for _, h := range w.hosts[:3] {
			h.agent.SetDown(true)
		}
		w.hosts[4].agent.SetDown(true)
		w.set("web", 3)
		w.within(30*time.Second, w.areCurrent(w.hosts))
		if started := w.watchesStarted(); started != 4 {
			w.t.Errorf("%d watches were started, want 4", started)
		}
	})
}
