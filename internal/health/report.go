package health

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// keepAdmitted is the least time for which a report lists a new registration that
// is served, for the peers that learn of it later than we do. Twice that is the most.
const keepAdmitted = 15 * time.Second

// reportReader is one iteration of Reports.
type reportReader struct {
	unreported map[string]struct{} // by node
	wake       wait.Signal
}

// Reports implements registry.Checker.
func (m *Monitor) Reports(ctx context.Context) iter.Seq[registry.Report] {
	return func(yield func(registry.Report) bool) {
		reader := m.addReader()
		defer m.removeReader(reader)
		for ctx.Err() == nil {
			for _, report := range m.takeReports(reader) {
				if !yield(report) {
					return
				}
			}
			reader.wake.Wait(ctx)
		}
	}
}

func (m *Monitor) addReader() *reportReader {
	m.mu.Lock()
	defer m.mu.Unlock()
	reader := &reportReader{unreported: map[string]struct{}{}, wake: wait.NewSignal()}
	for id, n := range m.nodes {
		if n.poller != nil {
			reader.unreported[id] = struct{}{}
		}
	}
	m.readers[reader] = struct{}{}
	return reader
}

func (m *Monitor) removeReader(reader *reportReader) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.readers, reader)
}

func (m *Monitor) takeReports(reader *reportReader) []registry.Report {
	m.mu.Lock()
	defer m.mu.Unlock()
	var reports []registry.Report
	for id := range reader.unreported {
		if m.canReport(id) {
			reports = append(reports, m.report(id))
		}
	}
	clear(reader.unreported)
	return reports
}

// canReport holds back the first report on the local node until all on it has been
// polled. Else each restart of a peer would tell everyone to serve what fails.
func (m *Monitor) canReport(node string) bool {
	p := m.pollerFor(node)
	if p == nil || node != m.opts.LocalNode || m.localPolled {
		return p != nil
	}
	for inst := range p.instancesOn(node) {
		if !inst.ignored && !inst.polled {
			return false
		}
	}
	m.localPolled = len(p.nodes) > 0
	return true
}

// report returns our verdicts on a node.
func (m *Monitor) report(node string) registry.Report {
	report := registry.Report{Node: node, By: m.opts.LocalNode}
	n := m.nodes[node]
	if n == nil || n.poller == nil {
		return report
	}
	for inst := range n.poller.instancesOn(node) {
		key, v := inst.key(), n.poller.verdictOn(node, inst)
		if _, admitted := n.admitted[key]; admitted || v.reason != "" {
			report.Verdicts = append(report.Verdicts, registry.Verdict{
				Service: key.service, ID: key.id, Created: key.created, Reason: v.reason, Check: v.check, Doubt: v.doubt, Since: v.since,
			})
		}
	}
	slices.SortFunc(report.Verdicts, compareVerdicts)
	return report
}

func (m *Monitor) markUnreported(node string) {
	for reader := range m.readers {
		reader.unreported[node] = struct{}{}
		reader.wake.Send()
	}
}

// verdictChanged is told by a poller that an instance's reason or check is no longer that of old.
func (m *Monitor) verdictChanged(node string, inst *instance, old verdict) {
	m.markChanged(inst.service.key, inst.id)
	m.markUnreported(node)
	n := m.nodes[node]
	if !m.opts.Shared || n == nil || inst.withheld() || time.Since(old.newSince) > keepAdmitted {
		return
	}
	if n.admitted == nil {
		n.admitted = map[instanceKey]time.Time{}
		m.after(2*keepAdmitted, func() { m.forgetAdmitted(n) })
	}
	n.admitted[inst.key()] = time.Now()
}

func (m *Monitor) forgetAdmitted(n *node) {
	maps.DeleteFunc(n.admitted, func(_ instanceKey, at time.Time) bool { return time.Since(at) >= keepAdmitted })
	m.markUnreported(n.id)
	if len(n.admitted) == 0 {
		n.admitted = nil
		return
	}
	m.after(keepAdmitted, func() { m.forgetAdmitted(n) })
}
