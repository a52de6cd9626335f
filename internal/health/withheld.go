package health

import (
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Withheld returns why a tracked registration must not be served, if it must not.
func (m *Monitor) Withheld(key registry.Key, reg *registry.Registration) registry.Withholding {
	if isIgnored(reg) {
		return registry.Withholding{Unchecked: true}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var w registry.Withholding
	switch n := m.nodes[reg.Node]; {
	case n == nil:
	case n.poller != nil:
		w = n.poller.withheld(key, reg)
	default:
		w = m.withheldByReport(n, keyOf(key, reg))
	}
	// What runs on our own node is within our reach, whatever the servers see.
	if since, found := m.disconnected[reg.Node]; found && w.Reason == "" && reg.Node != m.opts.LocalNode {
		return registry.Withholding{Reason: reasonDisconnected, Doubt: true, Since: since}
	}
	// The job's text goes last, where it cannot pass for anything else.
	if w.Reason != "" && w.By != "" {
		w.Reason += ", says node " + w.By
	}
	if w.Reason != "" && w.Check != "" {
		w.Reason += ": " + w.Check
	}
	return w
}

func (p *poller) withheld(key registry.Key, reg *registry.Registration) registry.Withholding {
	inst := p.find(key, reg)
	if inst == nil {
		return registry.Withholding{}
	}
	v := p.verdictOn(reg.Node, inst)
	w := registry.Withholding{
		Reason: v.reason, Check: v.check, Doubt: v.doubt, Since: fromUnix(v.since), ResultAt: v.resultAt,
		By: p.opts.LocalNode, Unchecked: inst.checks == noChecks,
	}
	if w.ResultAt.IsZero() && inst.checks == someChecks {
		w.ResultAt = p.allocs[reg.Alloc].resultAt
	}
	return w
}

func (m *Monitor) withheldByReport(n *node, key instanceKey) registry.Withholding {
	if v, found := n.received.find(key); found {
		return registry.Withholding{
			Reason: v.Reason, Check: v.Check, Doubt: v.Doubt, Since: fromUnix(v.Since), ResultAt: n.received.agingSince, By: n.received.By,
		}
	}
	if _, awaited := m.awaited[key]; awaited {
		return registry.Withholding{Reason: reasonNew}
	}
	return registry.Withholding{}
}

func fromUnix(seconds int64) time.Time {
	if seconds == 0 {
		return time.Time{}
	}
	return time.Unix(seconds, 0)
}
