package health

import (
	"maps"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// verdictWait is how long a new registration on a node that others poll is withheld
// with no word from them. A poller says "new" as soon as it sees one, so this has
// to cover only the way between peers.
const verdictWait = 5 * time.Second

// handOverWait is longer than two peers both poll a node when one takes it over.
const handOverWait = 10 * time.Second

// exchange is the part of a Monitor that deals with peers.
type exchange struct {
	covers func(node string) bool
	// silent holds the nodes whose peer nobody hears.
	silent    map[string]bool
	connected bool
	// disconnectedAt is zero if there never was a connection.
	disconnectedAt time.Time
	// awaited holds the new registrations on which no report has said anything.
	awaited map[instanceKey]struct{}
	readers map[*reportReader]struct{}
	// localPolled is set once the local node has been polled all through.
	localPolled bool
}

// receivedReport is the latest report of another peer, if that has any verdict.
type receivedReport struct {
	registry.Report
	// agingSince is when updates to it stopped, if they have.
	agingSince time.Time
	// cut is set if it has lost verdicts for want of memory.
	cut bool
}

// isAged reports whether only doubts are left of it. It may be called on nil.
func (r *receivedReport) isAged() bool {
	return r != nil && !r.agingSince.IsZero() && time.Since(r.agingSince) >= keepResult
}

func keyOfVerdict(v registry.Verdict) instanceKey { return instanceKey{v.Service, v.ID, v.Created} }

func compareVerdicts(a, b registry.Verdict) int { return keyOfVerdict(a).compare(keyOfVerdict(b)) }

// find may be called on nil.
func (r *receivedReport) find(key instanceKey) (registry.Verdict, bool) {
	if r == nil {
		return registry.Verdict{}, false
	}
	i, found := slices.BinarySearchFunc(r.Verdicts, key, func(v registry.Verdict, key instanceKey) int { return keyOfVerdict(v).compare(key) })
	if !found {
		return registry.Verdict{}, false
	}
	return r.Verdicts[i], true
}

// verdict returns what the report says of a registration, for our own polls to go on from.
func (r *receivedReport) verdict(key instanceKey) (verdict, bool) {
	reported, found := r.find(key)
	if reported.Reason == "" {
		return verdict{}, found
	}
	now := time.Now()
	v := verdict{reason: reported.Reason, check: reported.Check, doubt: reported.Doubt, since: reported.Since, resultAt: registry.Earlier(now, r.agingSince)}
	if v.reason == reasonNew {
		v.newSince = now
	} else {
		v.checks = someChecks
	}
	return v, true
}

// Receive implements registry.Checker.
func (m *Monitor) Receive(report registry.Report) {
	if !slices.IsSortedFunc(report.Verdicts, compareVerdicts) {
		report.Verdicts = slices.SortedFunc(slices.Values(report.Verdicts), compareVerdicts)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	n := m.node(report.Node)
	if n.poller == nil && len(report.Verdicts) == 0 {
		m.setReceived(n, nil)
		return
	}
	m.setReceived(n, &receivedReport{Report: report})
	if n.poller != nil {
		n.poller.adopt(n.id, n.received)
		m.awaitHandOver(n, n.received)
	}
	for _, v := range n.received.Verdicts {
		delete(m.awaited, keyOfVerdict(v))
	}
}

// awaitHandOver keeps another peer's report on a node that we poll, since that peer is
// likely taking over. If it does not, its report must not remain the last word.
func (m *Monitor) awaitHandOver(n *node, report *receivedReport) {
	m.after(handOverWait, func() {
		if n.poller == nil || n.received != report {
			return
		}
		if !slices.Equal(report.Verdicts, m.report(n.id).Verdicts) {
			m.markUnreported(n.id)
		}
		m.setReceived(n, nil)
	})
}

// setReceived replaces a node's report, and marks the services on which it differs.
func (m *Monitor) setReceived(n *node, report *receivedReport) {
	old := n.received
	n.received = report
	m.chargeReport(old, report)
	if n.poller == nil || report == nil {
		m.markDifferences(old, report)
		m.markDifferences(report, old)
	}
	m.dropIfUnused(n)
}

func (m *Monitor) markDifferences(report, other *receivedReport) {
	if report == nil {
		return
	}
	for _, v := range report.Verdicts {
		key := keyOfVerdict(v)
		counterpart, found := other.find(key)
		_, awaited := m.awaited[key]
		if awaited || v.Reason != "" && (!found || v != counterpart || report.By != other.By) {
			m.markChanged(v.Service, v.ID)
		}
	}
}

func (m *Monitor) markServices(verdicts []registry.Verdict) {
	for _, v := range verdicts {
		m.markChanged(v.Service, v.ID)
	}
}

// await withholds a new registration, if a verdict on it can be expected. One can
// also during a short break, as when the hub changes.
func (m *Monitor) await(n *node, key instanceKey) {
	_, reported := n.received.find(key)
	if !reported && (m.connected || time.Since(m.disconnectedAt) < verdictWait) {
		m.awaited[key] = struct{}{}
		m.limitWait(key)
	}
}

func (m *Monitor) limitWait(key instanceKey) {
	if !m.opts.Memory.TakeFor(key.service.Namespace, awaitedSize) {
		delete(m.awaited, key)
		return
	}
	m.after(verdictWait, func() {
		m.opts.Memory.Charge(key.service.Namespace, -awaitedSize)
		if _, awaited := m.awaited[key]; awaited {
			delete(m.awaited, key)
			m.markChanged(key.service, key.id)
		}
	})
}

// Held implements registry.Checker.
func (m *Monitor) Held() (nodes []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, n := range m.nodes {
		if n.received != nil {
			nodes = append(nodes, id)
		}
	}
	return nodes
}

// SetConnected implements registry.Checker.
func (m *Monitor) SetConnected(connected bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	lost := m.connected && !connected
	m.connected = connected
	if !lost {
		return
	}
	m.disconnectedAt = time.Now()
	for _, n := range m.nodes {
		if n.received != nil && n.received.agingSince.IsZero() {
			m.startAging(n.received, m.disconnectedAt)
		}
	}
}

// startAging treats a report as failed polls treat results: a registration that had
// none yet is soon served, and after keepResult the rest are mere doubts.
func (m *Monitor) startAging(report *receivedReport, since time.Time) {
	report.agingSince = since
	// The timers hold no verdicts, which a connection that flaps would pile up.
	id := report.Node
	editAfter := func(wait time.Duration, edit func(*node) []registry.Verdict) {
		m.after(time.Until(since.Add(wait)), func() {
			n := m.nodes[id]
			if n == nil || n.received == nil || !n.received.agingSince.Equal(since) {
				return
			}
			rest := *n.received
			if rest.Verdicts = edit(n); len(rest.Verdicts) == 0 {
				m.setReceived(n, nil)
			} else {
				m.setReceived(n, &rest)
			}
		})
	}
	editAfter(verdictWait, func(n *node) []registry.Verdict {
		return keep(n.received.Verdicts, func(v registry.Verdict) bool { return v.Reason != reasonNew })
	})
	editAfter(keepResult, (*node).lastingDoubts)
}

// lastingDoubts returns what stays of a report that nobody renews: that an instance which is still there did not pass.
func (n *node) lastingDoubts() (doubts []registry.Verdict) {
	if n.poller != nil {
		return nil
	}
	for _, reg := range registrationsOn(n)[n.id] {
		v, _ := n.received.find(keyOf(reg.service.key, reg.Registration))
		if v.Reason != "" && v.Reason != reasonNew && v.Reason != reasonUnreachable {
			v.Reason, v.Doubt = reasonUnread, true
			doubts = append(doubts, v)
		}
	}
	slices.SortFunc(doubts, compareVerdicts)
	return doubts
}

// inheritReports takes all that old knows as reports that age, since the nodes
// that it polled may now be for others to poll. Both are locked.
func (m *Monitor) inheritReports(old *Monitor) {
	now := time.Now()
	m.disconnectedAt = old.disconnectedAt
	if old.connected {
		m.disconnectedAt = now
	}
	maps.Copy(m.awaited, old.awaited)
	for key := range m.awaited {
		m.limitWait(key)
	}
	for id, n := range old.nodes {
		var report receivedReport
		if n.poller != nil {
			report.Report = old.report(id)
		} else if n.received != nil {
			report = *n.received
		}
		if len(report.Verdicts) > 0 {
			m.setReceived(m.node(id), &report)
			m.startAging(&report, registry.Earlier(now, report.agingSince))
		}
	}
}
