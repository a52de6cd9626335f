package health

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

type service struct {
	key registry.Key
	// registrations are the caller's, so they cost no memory of ours.
	registrations registry.Registrations
}

// node is a Nomad client that has registrations, or on which there is a report.
type node struct {
	id string
	// services has an entry for each registration. It is all that is kept for the
	// registrations of a node that others poll.
	services []*service
	// poller is nil if others poll the node.
	poller   *poller
	received *receivedReport
	// admitted is when we first served each of its latest registrations.
	admitted map[instanceKey]time.Time
}

// instanceKey is one registration, from its creation to its end.
type instanceKey struct {
	service registry.Key
	id      string
	created uint64
}

func keyOf(service registry.Key, reg *registry.Registration) instanceKey {
	return instanceKey{service, reg.ID, reg.Created}
}

// compare leaves out the namespace, which follows from the allocation in the ID.
func (k instanceKey) compare(other instanceKey) int {
	if order := strings.Compare(k.id, other.id); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(k.created, other.created), strings.Compare(k.service.Service, other.service.Service))
}

// isIgnored reports whether a tag exempts the registration from its checks.
func isIgnored(reg *registry.Registration) bool {
	for name, value := range reg.TagOptions() {
		if name == "dns.health" && strings.EqualFold(value, "ignore") {
			return true
		}
	}
	return false
}

// Track replaces the registrations of a service; none means that it is gone. A registration not seen before is
// withheld until there is a verdict, unless cold says that it is part of the first load.
func (m *Monitor) Track(key registry.Key, regs registry.Registrations, cold bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	svc := m.services[key]
	if svc == nil {
		svc = &service{key: key}
		m.services[key] = svc
	}
	m.opts.Memory.Charge(key.Namespace, trackedSize(regs)-trackedSize(svc.registrations))
	before := svc.registrations
	m.registrations += regs.Len() - before.Len()
	svc.registrations = regs
	if regs.Len() == 0 {
		delete(m.services, key)
	}

	var came []*registry.Registration
	left := map[instanceKey]*registry.Registration{}
	for was, is := range regs.ChangesSince(before) {
		if was != nil {
			left[keyOf(key, was)] = was
		}
		if is != nil {
			came = append(came, is)
		}
	}
	for _, reg := range came {
		if left[keyOf(key, reg)] == nil {
			m.add(svc, reg, cold)
			continue
		}
		delete(left, keyOf(key, reg))
		if n := m.nodes[reg.Node]; n != nil && n.poller != nil {
			n.poller.update(key, reg)
		}
	}
	for _, reg := range left {
		m.remove(svc, reg)
	}
}

func (m *Monitor) add(svc *service, reg *registry.Registration, cold bool) {
	n := m.node(reg.Node)
	n.services = append(n.services, svc)
	isNew := !cold && !isIgnored(reg)
	if n.poller != nil {
		m.startPolling(n, svc, reg, isNew)
	} else if isNew {
		m.await(n, keyOf(svc.key, reg))
	}
}

func (m *Monitor) remove(svc *service, reg *registry.Registration) {
	delete(m.awaited, keyOf(svc.key, reg))
	n := m.nodes[reg.Node]
	if n == nil {
		return
	}
	if i := slices.Index(n.services, svc); i >= 0 {
		n.services = slices.Delete(n.services, i, i+1)
	}
	if n.poller != nil {
		n.poller.remove(svc.key, reg)
	}
	if len(n.services) == 0 && n.received.isAged() {
		m.setReceived(n, nil)
	}
	m.dropIfUnused(n)
}

// startPollingLate is for a registration of which Withheld may have said something else.
func (m *Monitor) startPollingLate(n *node, svc *service, reg *registry.Registration) {
	if hadVerdict := m.startPolling(n, svc, reg, false); hadVerdict {
		m.markChanged(svc.key, reg.ID)
	}
}

// startPolling starts from the best that is known of a registration.
func (m *Monitor) startPolling(n *node, svc *service, reg *registry.Registration, isNew bool) (hadVerdict bool) {
	key := keyOf(svc.key, reg)
	v, known := m.inherited[key]
	if !known {
		v, known = n.received.verdict(key)
	}
	_, awaited := m.awaited[key]
	if !known && (isNew || awaited) {
		v = verdict{reason: reasonNew, newSince: time.Now()}
	}
	delete(m.inherited, key)
	delete(m.awaited, key)
	if !n.poller.add(svc, reg, v) {
		m.leaveUnpolled(n, svc.key)
	}
	return known || awaited
}

func (m *Monitor) node(id string) *node {
	n := m.nodes[id]
	if n == nil {
		n = &node{id: id, poller: m.pollerFor(id)}
		m.nodes[id] = n
	}
	return n
}

func (m *Monitor) dropIfUnused(n *node) {
	if len(n.services) == 0 && n.received == nil {
		delete(m.nodes, n.id)
	}
}

// pollerFor returns nil for a node that others poll.
func (m *Monitor) pollerFor(node string) *poller {
	switch {
	case node != "" && node == m.opts.LocalNode:
		return m.pollers[len(m.pollers)-1]
	case !m.opts.Shared || m.covers != nil && m.covers(node):
		return m.pollers[0]
	}
	return nil
}

// tracked is a registration and its service.
type tracked struct {
	*registry.Registration
	service *service
}

// registrationsOn returns those of each node. It looks through a service once for them all.
func registrationsOn(nodes ...*node) map[string][]tracked {
	found, services := make(map[string][]tracked, len(nodes)), map[*service]bool{}
	for _, n := range nodes {
		found[n.id] = nil
		for _, svc := range n.services {
			services[svc] = true
		}
	}
	for svc := range services {
		for reg := range svc.registrations.All {
			if earlier, isWanted := found[reg.Node]; isWanted {
				found[reg.Node] = append(earlier, tracked{reg, svc})
			}
		}
	}
	return found
}

// Cover implements registry.Checker.
func (m *Monitor) Cover(covers func(node string) bool, silent map[string]bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.covers, m.silent = covers, silent
	var moving []*node
	for _, n := range m.nodes {
		if m.pollerFor(n.id) != n.poller {
			moving = append(moving, n)
		}
	}
	registrations := registrationsOn(moving...)
	for _, n := range moving {
		if n.poller == nil {
			m.takeOver(n, registrations[n.id])
		} else {
			m.handOver(n, registrations[n.id])
		}
	}
	for _, n := range m.pollers[0].nodes {
		m.pollers[0].judgeReach(n)
	}
}

func (m *Monitor) takeOver(n *node, registrations []tracked) {
	n.poller = m.pollerFor(n.id)
	for _, reg := range registrations {
		m.startPollingLate(n, reg.service, reg.Registration)
	}
	m.setReceived(n, nil)
	m.markUnreported(n.id)
}

// handOver keeps our last verdicts until the node's next poller reports.
func (m *Monitor) handOver(n *node, registrations []tracked) {
	last := m.report(n.id)
	for _, reg := range registrations {
		n.poller.remove(reg.service.key, reg.Registration)
	}
	n.poller, n.admitted = nil, nil
	m.markServices(last.Verdicts)
	if n.received != nil {
		m.markServices(n.received.Verdicts)
	} else if len(last.Verdicts) > 0 {
		aging := &receivedReport{Report: last}
		m.setReceived(n, aging)
		m.startAging(aging, time.Now())
	}
}
