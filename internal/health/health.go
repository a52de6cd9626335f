// Package health decides which registrations to withhold because their Nomad
// checks do not pass.
//
// Check results exist only on the node that runs an allocation and cannot be
// watched, so a Poller asks for them, one allocation at a time, within a budget.
package health

import (
	"container/list"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Options configures a Poller. Every field is required.
type Options struct {
	// Interval is how often an allocation that has checks is polled.
	Interval time.Duration
	// Rate is the most requests to start in a second.
	Rate int
	// Checks reads an allocation's results. It must return once ctx ends.
	Checks func(ctx context.Context, namespace, alloc string) ([]registry.Check, error)
	// Changed receives the services for which Withheld now says something else.
	// Only Run calls it, with no lock held.
	Changed func([]registry.Key)
	Log     registry.Logger
}

// Stats is a Poller's state in numbers.
type Stats struct {
	// Allocations counts those that are polled, however rarely.
	Allocations int
	// Withheld counts the registrations that are not served.
	Withheld int
	// OldestResult is the age of the oldest result, or the longest wait for a
	// first one. Allocations known to have no checks are left out.
	OldestResult    time.Duration
	Polls, Failures uint64
}

// Poller follows the checks of the registrations given to Track.
// Its methods are safe for concurrent use, and only Run does I/O.
type Poller struct {
	opts Options
	wake chan struct{}
	// logs holds lines until Run, which alone uses it, has released mu.
	logs []func()

	mu       sync.Mutex // guards all below, and all that is reached from it
	services map[registry.Key]*service
	allocs   map[allocKey]*allocation
	nodes    map[string]*node
	byAge    list.List // of *allocation that may have checks, oldest result first
	changed  map[registry.Key]struct{}
	failing  map[string]int       // by namespace: allocations whose last poll was an error
	erredAt  map[string]time.Time // by namespace: when an error was last logged
	stats    Stats
	schedule

	// inherited holds verdicts from before a reload until Track claims them.
	inherited   map[instanceKey]verdict
	inheritedAt time.Time
}

type allocKey struct{ namespace, id string }

type instanceKey struct {
	service registry.Key
	id      string
	created uint64
}

type service struct {
	key       registry.Key
	instances map[string]*instance // by registration ID
	checked   map[string]int       // by job: instances that have checks
}

// instance is one registration, from its creation to its end.
type instance struct {
	service *service
	alloc   *allocation
	id, job string
	created uint64
	ignored bool
	// polled is set once a poll that began after the registration has ended.
	polled bool
	// knownAt is the number of polls that had begun when it registered.
	knownAt uint64
	verdict
}

type allocation struct {
	key       allocKey
	node      *node
	instances map[*instance]struct{}
	watched   int           // instances that are not ignored; at 0 it is not polled
	changedAt time.Time     // when it last gained an instance
	resultAt  time.Time     // when it took its place in byAge
	age       *list.Element // that place
	errors    int           // polls in a row that ended in an error
	inFlight  bool
	place
}

// New returns a Poller that knows no registration.
func New(opts Options) *Poller {
	return &Poller{
		opts:     opts,
		wake:     make(chan struct{}, 1),
		services: map[registry.Key]*service{},
		allocs:   map[allocKey]*allocation{},
		nodes:    map[string]*node{},
		changed:  map[registry.Key]struct{}{},
		failing:  map[string]int{},
		erredAt:  map[string]time.Time{},
		schedule: schedule{queues: newQueues()},
	}
}

// Track replaces the registrations of a service; none means that it is gone.
// A registration not seen before is withheld until it has been polled, unless
// cold says that it is part of the first load.
func (p *Poller) Track(key registry.Key, regs []registry.Registration, cold bool) {
	p.mu.Lock()
	defer p.mu.Unlock()

	svc := p.services[key]
	if svc == nil {
		svc = &service{key: key, checked: map[string]int{}}
		p.services[key] = svc
	}
	previous := svc.instances
	svc.instances = make(map[string]*instance, len(regs))
	now := time.Now()
	for i := range regs {
		reg := &regs[i]
		if svc.instances[reg.ID] != nil {
			continue
		}
		inst := previous[reg.ID]
		if inst != nil && inst.created == reg.Created {
			delete(previous, reg.ID)
			p.setIgnored(inst, isIgnored(reg), now)
		} else {
			inst = p.add(svc, reg, cold, now)
		}
		svc.instances[reg.ID] = inst
	}
	for _, inst := range previous {
		p.remove(inst)
	}
	if len(regs) == 0 {
		delete(p.services, key)
	}
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// Withheld returns why a tracked registration must not be served, or "" if it
// may be. The reason holds no text from a job or a check.
func (p *Poller) Withheld(key registry.Key, reg *registry.Registration) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if svc := p.services[key]; svc != nil {
		if inst := svc.instances[reg.ID]; inst != nil {
			return inst.withheld()
		}
	}
	return ""
}

// Inherit copies the verdicts of the Poller that p replaces, which may still be
// running. Call it before Track.
func (p *Poller) Inherit(old *Poller) {
	verdicts := map[instanceKey]verdict{}
	old.mu.Lock()
	for key, svc := range old.services {
		for id, inst := range svc.instances {
			verdicts[instanceKey{key, id, inst.created}] = inst.verdict
		}
	}
	old.mu.Unlock()

	p.mu.Lock()
	defer p.mu.Unlock()
	p.inherited, p.inheritedAt = verdicts, time.Now()
}

// Stats returns the current figures.
func (p *Poller) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	stats.OldestResult = p.oldestResult(time.Now())
	return stats
}

func (p *Poller) oldestResult(now time.Time) time.Duration {
	if front := p.byAge.Front(); front != nil {
		return now.Sub(front.Value.(*allocation).resultAt)
	}
	return 0
}

// isIgnored reports whether a tag exempts the registration from its checks.
func isIgnored(reg *registry.Registration) bool {
	for name, value := range reg.Settings() {
		if name == "dns.health" && strings.EqualFold(value, "ignore") {
			return true
		}
	}
	return false
}

func (inst *instance) withheld() string {
	if inst.ignored {
		return ""
	}
	return inst.reason
}

func (p *Poller) add(svc *service, reg *registry.Registration, cold bool, now time.Time) *instance {
	inst := &instance{
		service: svc, alloc: p.allocationOf(svc.key.Namespace, reg),
		id: reg.ID, job: reg.Job, created: reg.Created, ignored: true, knownAt: p.stats.Polls,
	}
	inst.alloc.instances[inst] = struct{}{}
	inst.alloc.changedAt = now

	ignored := isIgnored(reg)
	key := instanceKey{svc.key, reg.ID, reg.Created}
	v, inherited := p.inherited[key]
	if inherited {
		delete(p.inherited, key)
	} else if !cold && !ignored {
		v = verdict{reason: reasonNew, newSince: now}
	}
	p.setVerdict(inst, v)
	p.setIgnored(inst, ignored, now)
	return inst
}

func (p *Poller) allocationOf(namespace string, reg *registry.Registration) *allocation {
	key := allocKey{namespace, reg.Alloc}
	if a := p.allocs[key]; a != nil {
		return a
	}
	n := p.nodes[reg.Node]
	if n == nil {
		n = &node{id: reg.Node, allocs: map[*allocation]struct{}{}, blocked: newQueues()}
		p.nodes[reg.Node] = n
	}
	a := &allocation{key: key, node: n, instances: map[*instance]struct{}{}}
	p.allocs[key], n.allocs[a] = a, struct{}{}
	return a
}

func (p *Poller) remove(inst *instance) {
	p.setIgnored(inst, true, time.Time{})
	p.setVerdict(inst, verdict{})
	a := inst.alloc
	delete(a.instances, inst)
	if len(a.instances) == 0 {
		delete(p.allocs, a.key)
		delete(a.node.allocs, a)
		p.dropIfIdle(a.node)
	}
}

// setIgnored starts or stops watching an instance, and with it the polling of
// its allocation.
func (p *Poller) setIgnored(inst *instance, ignored bool, now time.Time) {
	if inst.ignored == ignored {
		return
	}
	a := inst.alloc
	if ignored {
		p.countWithheld(inst, -1)
		inst.ignored = true
		a.watched--
		if a.watched == 0 {
			p.stats.Allocations--
			p.unschedule(a)
			p.clearAge(a)
			p.clearFailing(a)
		}
		// Should the tag go again, only a later result may withhold the instance.
		inst.reason, inst.newSince, inst.firstResults = "", time.Time{}, nil
		return
	}
	inst.ignored, inst.polled = false, false
	p.countWithheld(inst, +1)
	a.watched++
	if a.watched == 1 {
		p.stats.Allocations++
	}
	if a.age == nil {
		p.resetAge(a, now)
	}
	p.expedite(a, inst.priority(), now)
}

// setVerdict replaces a verdict and keeps the counts that derive from it.
func (p *Poller) setVerdict(inst *instance, v verdict) {
	checked := inst.service.checked
	if v.checks == someChecks && inst.checks != someChecks {
		checked[inst.job]++
	} else if v.checks != someChecks && inst.checks == someChecks {
		checked[inst.job]--
		if checked[inst.job] == 0 {
			delete(checked, inst.job)
		}
	}
	if inst.withheld() != v.reason && !inst.ignored {
		p.changed[inst.service.key] = struct{}{}
	}
	p.countWithheld(inst, -1)
	inst.verdict = v
	p.countWithheld(inst, +1)
}

func (p *Poller) countWithheld(inst *instance, delta int) {
	if inst.withheld() != "" {
		p.stats.Withheld += delta
	}
}

func (p *Poller) resetAge(a *allocation, now time.Time) {
	p.clearAge(a)
	a.resultAt, a.age = now, p.byAge.PushBack(a)
}

func (p *Poller) clearAge(a *allocation) {
	if a.age != nil {
		p.byAge.Remove(a.age)
		a.age = nil
	}
}

func (p *Poller) clearFailing(a *allocation) {
	if a.errors == 0 {
		return
	}
	a.errors = 0
	p.failing[a.key.namespace]--
	if p.failing[a.key.namespace] == 0 {
		delete(p.failing, a.key.namespace)
	}
}
