package watch

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func node(id, address string) registry.Node {
	return registry.Node{ID: id, Name: "host-" + id, Datacenter: "dc1", Address: address}
}

func (w *world) withNodes() {
	w.selection.Nodes = true
	w.SetNode(node("a", "10.1.0.1"))
	w.SetNode(node("b", "10.1.0.2"))
}

func (w *world) hasNodes(loaded bool, nodes ...registry.Node) func() error {
	want := map[string]registry.Node{}
	for _, node := range nodes {
		want[node.ID] = node
	}
	return func() error {
		if w.status.NodesLoaded != loaded || !maps.Equal(w.nodes, want) {
			return fmt.Errorf("the nodes are %v (loaded: %t), want %v (%t)", w.nodes, w.status.NodesLoaded, want, loaded)
		}
		return nil
	}
}

func (w *world) hasBothNodes() error {
	return w.hasNodes(true, node("a", "10.1.0.1"), node("b", "10.1.0.2"))()
}

func TestNodesAreFollowed(t *testing.T) {
	story(t, func(w *world) {
		w.withNodes()
		w.startAndSettle()
		w.expect(w.hasBothNodes)
		w.expectCost("nodes", 10, func() { w.pass(10 * time.Minute) })

		w.pass(5 * time.Second)
		w.SetNode(node("b", "10.1.0.9"))
		w.within(2*time.Second, w.hasNodes(true, node("a", "10.1.0.1"), node("b", "10.1.0.9")))
		w.SetNode(registry.Node{ID: "a", Gone: true})
		w.within(2*time.Second, w.hasNodes(true, node("b", "10.1.0.9")))
		w.PurgeNode("b")
		w.within(2*time.Second, w.hasNodes(true))
		if w.nodeUpdates != 5 {
			w.t.Errorf("%d nodes were delivered, want 2 and then one for each change", w.nodeUpdates)
		}
		w.expectLog("Loaded")
	})
}

func TestTokenWithoutNodeReadLeavesServicesAlone(t *testing.T) {
	story(t, func(w *world) {
		w.withNodes()
		w.addAgent()
		w.SetToken(secret, readsAll)
		w.startAndSettle()
		w.expectCost("nodes", 10, func() { w.pass(10 * time.Minute) })
		w.expect(w.hasNodes(false))
		w.expectEvents("default/web")
		if moved := w.agents[1].Requests(); len(moved) > 0 {
			w.t.Errorf("the other agent got %v", moved)
		}

		w.SetToken(secret, nomadtest.Token{ReadJob: []string{"*"}, ReadNodes: true})
		w.within(80*time.Second, w.hasBothNodes)
		w.expectLog("Loaded", `node { policy = "read" }`, "Following the nodes again")
	})
}

func TestNodesOutlastFalseReplies(t *testing.T) {
	faults := map[string]func(w *world){
		"a stopping agent":   func(w *world) { w.agent.SetStopping(true) },
		"a restarted server": func(w *world) { w.agent.Lag(nomadtest.EmptySnapshot(), true) },
		"no leader":          func(w *world) { w.SetLeader(false) },
		"a revoked token":    func(w *world) { w.SetToken("other", readsAll) },
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				w.withNodes()
				w.startAndSettle()
				fault(w)
				w.pass(10 * time.Minute)
				w.expect(w.hasBothNodes)
				if w.nodeUpdates != 2 {
					w.t.Errorf("%d nodes were delivered, want only the first 2", w.nodeUpdates)
				}
			})
		})
	}
}

func TestNodesFollowARestore(t *testing.T) {
	story(t, func(w *world) {
		w.withNodes()
		before := w.Snapshot()
		w.SetNode(node("c", "10.1.0.3"))
		w.startAndSettle()
		w.Restore(before)
		w.within(2*nodeWait+10*time.Second, w.hasBothNodes)
	})
}

func TestNodesLoadWithoutALeader(t *testing.T) {
	story(t, func(w *world) {
		w.withNodes()
		w.SetLeader(false)
		w.start()
		w.within(15*time.Second, w.hasBothNodes)
	})
}

func TestSavedNodesAreReplacedOrDropped(t *testing.T) {
	for _, selected := range []bool{true, false} {
		t.Run(fmt.Sprint("selected: ", selected), func(t *testing.T) {
			story(t, func(w *world) {
				w.withNodes()
				w.selection.Nodes = selected
				w.seed = registry.Dump{Nodes: []registry.Node{node("old", "10.9.9.9")}, Status: registry.Status{Loaded: true, NodesLoaded: true}}
				cost := w.cost(w.startAndSettle)
				if selected {
					w.expect(w.hasBothNodes)
					return
				}
				w.expect(w.hasNodes(false))
				if cost["nodes"] > 0 {
					w.t.Errorf("the requests were %v, want none for nodes", cost)
				}
			})
		})
	}
}
