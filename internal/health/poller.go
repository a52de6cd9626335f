package health

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// poller polls allocations through one CheckReader. Its Monitor's mutex guards it.
type poller struct {
	monitor *Monitor
	opts    *Options
	reader  CheckReader
	wake    wait.Signal

	allocs map[string]*allocation
	nodes  map[string]*polledNode
	// instances counts those of all allocations.
	instances int
	// byAge holds the allocations that may have checks, oldest result first.
	byAge   *btree.BTreeG[*allocation]
	failing map[string]int       // by namespace: allocations whose last poll was an error
	erredAt map[string]time.Time // by namespace: when an error was last logged
	stats   Stats
	schedule
	allowance
}

// instance is one registration that is polled. There may be 100,000, so it is kept small.
type instance struct {
	service *service
	id      string
	created uint64
	// knownAt is the number of polls that had begun when it registered.
	knownAt uint64
	// unsettled is the verdict, unless that says no more than checks does.
	unsettled *verdict
	checks    presence
	ignored   bool
	// polled is set once a poll that began after the registration has ended.
	polled bool
}

type allocation struct {
	id        string
	node      *polledNode
	instances []*instance // sorted by key
	changedAt time.Time   // when it last gained an instance
	resultAt  time.Time   // its place in byAge, or zero
	lookup    *lookup     // nil until its results leave something open

	queue    *queue // where it waits, if it does
	due      time.Time
	priority priority

	errors     uint8 // polls in a row that ended in an error
	unreadable bool  // the last poll was an error or timed out
	inFlight   bool
	polled     bool
	watched    int32 // instances that are not ignored; at 0 it is not polled
}

func newPoller(m *Monitor, reader CheckReader) *poller {
	return &poller{
		monitor: m, opts: &m.opts, reader: reader, wake: wait.NewSignal(),
		allocs:   map[string]*allocation{},
		nodes:    map[string]*polledNode{},
		byAge:    newOrderedSet(func(a, b *allocation) int { return cmp.Or(a.resultAt.Compare(b.resultAt), cmp.Compare(a.id, b.id)) }),
		failing:  map[string]int{},
		erredAt:  map[string]time.Time{},
		schedule: newSchedule(),
	}
}

func (inst *instance) key() instanceKey { return instanceKey{inst.service.key, inst.id, inst.created} }

func (inst *instance) verdict() verdict {
	if inst.unsettled != nil {
		return *inst.unsettled
	}
	return verdict{checks: inst.checks}
}

func (inst *instance) withheld() bool { return inst.unsettled != nil && inst.unsettled.reason != "" }

// namespace may be asked for while the allocation has an instance.
func (a *allocation) namespace() string { return a.instances[0].service.key.Namespace }

func (a *allocation) search(key instanceKey) (int, bool) {
	return slices.BinarySearchFunc(a.instances, key, func(inst *instance, key instanceKey) int { return inst.key().compare(key) })
}

func (p *poller) find(service registry.Key, reg *registry.Registration) *instance {
	if a := p.allocs[reg.Alloc]; a != nil {
		if i, found := a.search(keyOf(service, reg)); found {
			return a.instances[i]
		}
	}
	return nil
}

func (p *poller) instancesOn(node string) iter.Seq[*instance] {
	return func(yield func(*instance) bool) {
		n := p.nodes[node]
		if n == nil {
			return
		}
		for a := range n.allocs {
			for _, inst := range a.instances {
				if !yield(inst) {
					return
				}
			}
		}
	}
}

// add starts on a registration, with the verdict that holds until it is polled. It reports whether there was memory for it.
func (p *poller) add(svc *service, reg *registry.Registration, v verdict) bool {
	if p.find(svc.key, reg) != nil {
		return true
	}
	size := instanceSize
	if p.allocs[reg.Alloc] == nil {
		size += allocationSize
	}
	if !p.opts.Memory.TakeFor(svc.key.Namespace, size) {
		return false
	}
	a := p.allocationOf(reg)
	i, _ := a.search(keyOf(svc.key, reg))
	inst := &instance{service: svc, id: reg.ID, created: reg.Created, ignored: true, knownAt: p.stats.Polls}
	a.instances = slices.Insert(a.instances, i, inst)
	p.instances++
	a.changedAt = time.Now()
	p.forgetJobWithout(a, inst)
	if isIgnored(reg) {
		return true
	}
	inst.store(p.inheritReach(a.node, v))
	if inst.withheld() || a.node.isUnreachable() {
		p.monitor.markUnreported(a.node.id)
	}
	p.watch(a, inst)
	return true
}

func (p *poller) allocationOf(reg *registry.Registration) *allocation {
	if a := p.allocs[reg.Alloc]; a != nil {
		return a
	}
	n := p.nodes[reg.Node]
	if n == nil {
		n = &polledNode{id: reg.Node, allocs: map[*allocation]struct{}{}}
		p.nodes[reg.Node] = n
	}
	a := &allocation{id: reg.Alloc, node: n}
	p.allocs[a.id], n.allocs[a] = a, struct{}{}
	return a
}

// update follows a change of tags.
func (p *poller) update(service registry.Key, reg *registry.Registration) {
	switch inst := p.find(service, reg); {
	case inst == nil || inst.ignored == isIgnored(reg):
	case inst.ignored:
		p.watch(p.allocs[reg.Alloc], inst)
	default:
		p.ignore(p.allocs[reg.Alloc], inst)
	}
}

func (p *poller) remove(service registry.Key, reg *registry.Registration) {
	inst := p.find(service, reg)
	if inst == nil {
		return
	}
	a := p.allocs[reg.Alloc]
	if !inst.ignored {
		p.ignore(a, inst)
	}
	i, _ := a.search(inst.key())
	p.opts.Memory.Charge(service.Namespace, -instanceSize)
	if len(a.instances) == 1 {
		p.opts.Memory.Charge(service.Namespace, -allocationSize)
		p.setJob(a, nil)
	}
	a.instances = slices.Delete(a.instances, i, i+1)
	p.instances--
	if len(a.instances) == 0 {
		delete(p.allocs, a.id)
		delete(a.node.allocs, a)
		p.dropIfIdle(a.node)
	}
}

func (p *poller) watch(a *allocation, inst *instance) {
	now := time.Now()
	inst.ignored, inst.polled = false, false
	a.watched++
	if a.watched == 1 {
		p.stats.Allocations++
		p.allowed += firstRequests
	}
	if a.resultAt.IsZero() {
		p.setAge(a, now)
	}
	p.expedite(a, inst.priority(), now)
}

// ignore forgets the verdict: should the tag go again, only a later result may withhold the instance.
func (p *poller) ignore(a *allocation, inst *instance) {
	if inst.withheld() || !inst.polled {
		p.monitor.markUnreported(a.node.id)
	}
	inst.ignored, inst.unsettled = true, nil
	a.watched--
	if a.watched == 0 {
		p.stats.Allocations--
		p.unschedule(a)
		p.setAge(a, time.Time{})
		p.clearFailure(a)
	}
}

// adopt takes another peer's verdicts on the instances of which we have yet to read a result.
func (p *poller) adopt(node string, report *receivedReport) {
	n := p.nodes[node]
	if n == nil || len(report.Verdicts) == 0 {
		return
	}
	for a := range n.allocs {
		for _, inst := range a.instances {
			neverRead := !inst.polled || a.unreadable && inst.checks == unknownChecks
			if inst.ignored || !neverRead || inst.unsettled != nil {
				continue
			}
			if v, found := report.verdict(inst.key()); found {
				p.setVerdict(a, inst, p.inheritReach(n, v))
			}
		}
	}
}

func (p *poller) setVerdict(a *allocation, inst *instance, v verdict) {
	old := inst.verdict()
	inst.store(v)
	if v.reason != old.reason || v.check != old.check {
		p.monitor.verdictChanged(a.node.id, inst, old)
	}
}

func (inst *instance) store(v verdict) {
	inst.checks, inst.unsettled = v.checks, nil
	if v.reason == "" {
		v.since = 0
	} else if v.since == 0 {
		v.since = time.Now().Unix()
	}
	if v.reason != "" || !v.absentSince.IsZero() {
		inst.unsettled = new(v)
	}
}

// setAge moves an allocation in byAge. The zero time takes it out.
func (p *poller) setAge(a *allocation, resultAt time.Time) {
	if !a.resultAt.IsZero() {
		p.byAge.Delete(a)
	}
	a.resultAt = resultAt
	if !resultAt.IsZero() {
		p.byAge.Set(a)
	}
}

func (p *poller) oldestResult(now time.Time) time.Duration {
	if oldest, ok := p.byAge.Min(); ok {
		return now.Sub(oldest.resultAt)
	}
	return 0
}
