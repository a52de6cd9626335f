package health

import (
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// What each thing takes, besides its texts. TestTheAccountIsWhatTheHeapHolds keeps them true.
const (
	serviceSize, registrationSize = 130, 12
	instanceSize, allocationSize  = 80, 240
	verdictSize, awaitedSize      = 130, 300
	serviceBlockSize, checkSize   = 200, 600
)

// retryUnpolled is how often registrations that found no memory are tried again.
const retryUnpolled = 30 * time.Second

// shortfall is what a Monitor goes without for want of memory. All of that is served.
type shortfall struct {
	// unpolled holds the nodes on which some registrations are not polled.
	unpolled   map[string]struct{}
	cutReports int
}

func (m *Monitor) showShortfall() {
	m.opts.Memory.SetLeavingOut(len(m.unpolled) > 0 || m.cutReports > 0)
}

// trackedSize is never refused: it is small beside the records, whose own share bounds it.
func trackedSize(regs registry.Registrations) int {
	return serviceSize*min(regs.Len(), 1) + registrationSize*regs.Len()
}

func (m *Monitor) leaveUnpolled(n *node, key registry.Key) {
	if len(m.unpolled) == 0 {
		m.after(retryUnpolled, m.pollTheUnpolled)
		m.refuse(key)
	}
	m.unpolled[n.id] = struct{}{}
	m.showShortfall()
}

func (m *Monitor) refuse(key registry.Key) {
	m.logs = append(m.logs, func() {
		_ = m.opts.Memory.Refuse("instances in namespace %q, as of %.80q, are served whatever their checks say", key.Namespace, key.Service)
	})
	m.wake.Send()
}

func (m *Monitor) pollTheUnpolled() {
	unpolled := m.unpolled
	m.unpolled = map[string]struct{}{}
	// By service, since each node would go through the whole of a large one.
	for _, svc := range m.services {
		for reg := range svc.registrations.All {
			if _, waits := unpolled[reg.Node]; waits && m.nodes[reg.Node].poller != nil {
				m.startPollingLate(m.nodes[reg.Node], svc, reg)
			}
		}
	}
	m.showShortfall()
}

// chargeReport accounts for next in place of old, and cuts from it what does not fit. Either may be nil.
func (m *Monitor) chargeReport(old, next *receivedReport) {
	size := func(v registry.Verdict) int {
		return verdictSize + len(v.Service.Namespace) + len(v.Service.Service) + len(v.ID) + len(v.Reason) + len(v.Check)
	}
	if old != nil {
		for _, v := range old.Verdicts {
			m.opts.Memory.Charge(v.Service.Namespace, -size(v))
		}
		if old.cut {
			m.cutReports--
		}
	}
	if next != nil {
		next.Verdicts = slices.Clone(keep(next.Verdicts, func(v registry.Verdict) bool {
			fits := m.opts.Memory.TakeFor(v.Service.Namespace, size(v))
			if !fits && !next.cut {
				next.cut = true
				m.refuse(v.Service)
			}
			return fits
		}))
		if next.cut {
			m.cutReports++
		}
	}
	m.showShortfall()
}

// setJob replaces an allocation's job, and reports whether there was memory for it.
func (p *poller) setJob(a *allocation, declared *job) bool {
	if old := a.knownJob(); old != nil {
		p.opts.Memory.Charge(a.namespace(), -old.size)
		a.lookup.job = nil
	}
	if declared == nil || !p.opts.Memory.TakeFor(a.namespace(), declared.size) {
		return false
	}
	a.lookup.job = declared
	return true
}

func blockSize(block *registry.ServiceBlock) int {
	size := serviceBlockSize + len(block.RegistrationID) + len(block.Name) + len(block.Task)
	for _, check := range block.Checks {
		size += checkSize + len(check.Name)
		if r := check.Request; r != nil {
			size += len(r.Path) + len(r.Body)
			for name, values := range r.Header {
				for _, value := range values {
					size += 64 + len(name) + len(value)
				}
			}
		}
	}
	return size
}
