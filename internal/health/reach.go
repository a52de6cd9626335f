package health

import (
	"errors"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// noPathWait lets a node's agent restart, or find a server that has restarted.
const noPathWait = 30 * time.Second

// reach is what the polls since a node's last answer say about the node itself. That they fail
// is never enough to doubt it, since they also do while the servers are down.
type reach struct {
	failing     bool
	noPathSince time.Time
	// cutOff is set once the servers have long had no path to it, or its last poller doubted it.
	cutOff bool
	// unreachableSince is set while its instances are in doubt.
	unreachableSince time.Time
}

func (r *reach) isUnreachable() bool { return !r.unreachableSince.IsZero() }

// noteReach takes in the outcome of a poll.
func (p *poller) noteReach(req *request, now time.Time) {
	n := req.alloc.node
	unanswered, isUnanswered := errors.AsType[*registry.NoAnswerError](req.err)
	switch {
	case req.err != nil && req.took >= requestTimeout:
		n.failing = true
	case req.err != nil && req.abandoned:
	case isUnanswered && unanswered.NoPath:
		n.failing, n.noPathSince = true, registry.Earlier(n.noPathSince, now)
		n.cutOff = n.cutOff || now.Sub(n.noPathSince) >= noPathWait
	case isUnanswered:
		n.failing = true
	default:
		n.reach = reach{unreachableSince: n.unreachableSince}
	}
	p.judgeReach(n)
}

// inheritReach takes another poller's doubt about a node out of its verdict on an instance.
func (p *poller) inheritReach(n *polledNode, v verdict) verdict {
	if v.reason != reasonUnreachable {
		return v
	}
	n.cutOff = true
	p.judgeReach(n)
	return verdict{}
}

func (p *poller) judgeReach(n *polledNode) {
	m := p.monitor
	unreachable := n.id != p.opts.LocalNode && (n.cutOff || n.failing && m.silent[n.id])
	if unreachable == n.isUnreachable() {
		return
	}
	n.unreachableSince = time.Time{}
	if unreachable {
		n.unreachableSince = time.Now()
		m.logLater(p.opts.Log.Warningf, "Node %q does not answer. Its instances are left out of each name that has another", n.id)
	}
	m.markNode(n.id)
	m.markUnreported(n.id)
}

// verdictOn adds the doubt about its node to an instance's own verdict.
func (p *poller) verdictOn(node string, inst *instance) verdict {
	v, n := inst.verdict(), p.nodes[node]
	if v.reason == "" && !inst.ignored && n.isUnreachable() {
		return verdict{reason: reasonUnreachable, doubt: true, since: n.unreachableSince.Unix()}
	}
	return v
}

// SetNodes takes in the nodes that have changed.
func (m *Monitor) SetNodes(nodes []registry.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, n := range nodes {
		_, was := m.disconnected[n.ID]
		switch is := n.Disconnected && !n.Gone; {
		case is == was:
			continue
		case is:
			m.disconnected[n.ID] = time.Now()
		default:
			delete(m.disconnected, n.ID)
		}
		m.markNode(n.ID)
	}
}

func (m *Monitor) markNode(id string) {
	if n := m.nodes[id]; n != nil {
		for _, svc := range n.services {
			m.markChanged(svc.key, id)
		}
	}
}
