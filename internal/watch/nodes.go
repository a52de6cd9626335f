package watch

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// nodeWait is longer than listWait, since nodes seldom change.
const nodeWait = time.Minute

// nodeState is our copy of the nodes, and the state of the blocking query for them.
// Its faults touch neither the status of the services nor the choice of agent.
type nodeState struct {
	current map[string]registry.Node
	// changed holds what has not been delivered yet.
	changed map[string]registry.Node
	loaded  bool

	// index is that of the last reply, or 0 if the next must come from the leader.
	index    uint64
	running  bool
	startAt  time.Time
	failures int
	logged   map[nomadapi.Fault]bool
}

func newNodeState(seed registry.Dump, selected bool) nodeState {
	n := nodeState{
		current: map[string]registry.Node{}, changed: map[string]registry.Node{},
		loaded: seed.Status.NodesLoaded && selected, logged: map[nomadapi.Fault]bool{},
	}
	for _, node := range seed.Nodes {
		n.current[node.ID] = node
	}
	if !selected {
		n.replace(nil)
	}
	return n
}

func (n *nodeState) replace(nodes map[string]registry.Node) {
	for id, node := range n.current {
		if _, kept := nodes[id]; !kept {
			node.Gone = true
			n.changed[id] = node
		}
	}
	for id, node := range nodes {
		if n.current[id] != node {
			n.changed[id] = node
		}
	}
	n.current = nodes
}

func sizeOf(nodes map[string]registry.Node) (bytes int) {
	for _, node := range nodes {
		bytes += node.Size()
	}
	return bytes
}

func (n *nodeState) takeChanges() []registry.Node {
	if len(n.changed) == 0 {
		return nil
	}
	changed := slices.Collect(maps.Values(n.changed))
	n.changed = map[string]registry.Node{}
	return changed
}

// startNodes waits for the services to load, and pauses in their outages: the same
// fault would only be met, and logged, twice.
func (w *Watcher) startNodes(ctx context.Context, next *alarm) {
	n := &w.nodes
	paused := !w.progress.synced || n.loaded && !w.list.trusted
	if !w.Nodes || n.running || paused || !next.due(n.startAt) {
		return
	}
	n.running = true
	after, loaded, started := n.index, n.loaded, next.now
	w.requests.Go(func() {
		nodes, meta, err := w.listNodes(ctx, after, loaded)
		w.report(ctx, func() { w.nodesListed(started, nodes, meta, err) })
	})
}

// listNodes believes a server only if it has a leader and is not behind what we saw.
func (w *Watcher) listNodes(ctx context.Context, after uint64, loaded bool) (map[string]registry.Node, nomadapi.Meta, error) {
	if after > 0 {
		nodes, meta, err := w.Client.Nodes(ctx, nomadapi.Read{Stale: true, After: after, Wait: nodeWait})
		behind := err == nil && (!meta.KnownLeader || meta.Index < after)
		if !behind && nomadapi.FaultOf(err) != nomadapi.Denied {
			return nodes, meta, err
		}
	}
	nodes, meta, err := w.Client.Nodes(ctx, nomadapi.Read{})
	if !loaded && mayLackLeader(err) {
		old, oldMeta, staleErr := w.Client.Nodes(nomadapi.TryEveryServer(ctx), nomadapi.Read{Stale: true})
		if staleErr == nil && len(old) > 0 {
			oldMeta.Index = 0
			return old, oldMeta, nil
		}
	}
	return nodes, meta, err
}

func (w *Watcher) nodesListed(started time.Time, nodes map[string]registry.Node, meta nomadapi.Meta, err error) {
	n := &w.nodes
	n.running, n.index = false, meta.Index
	if err != nil {
		w.nodesFailed(err)
		return
	}
	if !w.mirror.room.Take(sizeOf(nodes) - sizeOf(n.current)) {
		_ = w.Memory.Refuse("%d nodes do not fit, so node names keep their last known addresses, or answer SERVFAIL", len(nodes))
		n.index, n.startAt = 0, time.Now().Add(jittered(refusedPause))
		return
	}
	if len(n.logged) > 0 {
		w.Log.Infof("Following the nodes again")
		clear(n.logged)
	}
	n.replace(nodes)
	n.loaded, n.failures, n.startAt = true, 0, nextListAt(started, gapAfterReply(meta.Size))
}

func (w *Watcher) nodesFailed(err error) {
	const quietFailures = 3 // So many pass before the services' watch has met the same outage.
	n, fault := &w.nodes, nomadapi.FaultOf(err)
	n.failures++
	n.startAt = time.Now().Add(backoff(n.failures, maxServiceBackoff))
	advice := explain(err).advice
	if fault == nomadapi.Denied {
		n.startAt = time.Now().Add(jittered(refusedPause))
		advice = `add to the policy of the token or the job: node { policy = "read" }`
	} else if n.failures <= quietFailures {
		return
	}
	if !n.logged[fault] && w.list.trusted {
		n.logged[fault] = true
		w.Log.Warningf("Cannot read the nodes (%v), so node names keep their last known addresses, or answer SERVFAIL. "+
			"Services are not affected. To fix: %s", err, advice)
	}
}
