package publish

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// maxChanged is how many changed services are remembered. Past it, all are read.
const maxChanged = 2000

// ServiceUpdate is the cluster after a change. Keys are in lower case.
type ServiceUpdate struct {
	// Services yields all that there are, and Read returns one of them, or one that is gone.
	Services iter.Seq[registry.Key]
	Read     func(registry.Key) Service
	// Changed lists those that differ from the update before, unless AllChanged.
	Changed    []registry.Key
	AllChanged bool
	// Stale says why all instances may be out of date, if they may.
	Stale string
	// Incomplete says by namespace why instances may be missing. AnyNamespace stands for those of a Rule that has it.
	Incomplete map[string]string
}

// Service is what publishing needs to know of one.
type Service struct {
	Instances []Instance
	// Stale is set if they may be out of date, and Incomplete if one that is missing may still exist.
	Stale, Incomplete bool
}

// pending is what Run has not taken yet.
type pending struct {
	// latest stays, so that what did not fit can be read again.
	latest  ServiceUpdate
	changed map[registry.Key]struct{}
	all     bool
}

// Update hands over a change. It never waits for the provider.
func (p *Publisher) Update(update ServiceUpdate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending.all = p.pending.all || update.AllChanged || len(p.pending.changed)+len(update.Changed) > maxChanged
	if p.pending.changed == nil || p.pending.all {
		p.pending.changed = map[registry.Key]struct{}{}
	}
	if !p.pending.all {
		for _, key := range update.Changed {
			p.pending.changed[key] = struct{}{}
		}
	}
	update.Changed = nil
	p.pending.latest = update
	p.wake.Send()
}

// takePending reports whether there is anything new to do.
func (p *Publisher) takePending() (changed bool) {
	p.mu.Lock()
	taken := p.pending
	p.pending.changed, p.pending.all = nil, false
	p.mu.Unlock()
	update := &taken.latest
	if update.Read == nil {
		return false
	}

	staleChanged := (update.Stale == "") != (p.stale == "")
	doubtChanged := !maps.Equal(update.Incomplete, p.incomplete)
	p.stale, p.incomplete = update.Stale, update.Incomplete
	if taken.all || staleChanged || len(p.full) > 0 && time.Since(p.readAllAt) >= p.Heartbeat {
		changed = p.takeAll(update)
	} else {
		for key := range taken.changed {
			changed = p.takeService(update, key) || changed
		}
	}
	if staleChanged {
		p.markAll()
	}
	if doubtChanged {
		p.markUnsettled()
	}
	return changed || staleChanged || doubtChanged && len(p.dirty) > 0
}

func (p *Publisher) takeAll(update *ServiceUpdate) (changed bool) {
	wasFull := p.full
	p.full, p.readAllAt = map[string]string{}, time.Now()
	p.leftOut.clear()
	// The known ones come first, since they may be gone or make room.
	for _, key := range slices.AppendSeq(p.report.rejectedServices(), maps.Keys(p.desired.byService)) {
		changed = p.takeService(update, key) || changed
	}
	for key := range update.Services {
		if p.desired.byService[key] == nil {
			changed = p.takeService(update, key) || changed
		}
	}
	if !maps.Equal(wasFull, p.full) {
		p.markUnsettled()
	}
	return changed
}

func (p *Publisher) takeService(update *ServiceUpdate, key registry.Key) (changed bool) {
	service := update.Read(key)
	service.Stale = service.Stale || update.Stale != ""
	if len(service.Instances) == 0 && p.desired.byService[key] == nil {
		p.noteRejections(key, nil)
		return false
	}
	var rejections []string
	admitted, all := p.desired.admit(key, &service, p.readService(key.Namespace, service.Instances, &rejections))
	if !all {
		for r := range p.readService(key.Namespace, service.Instances, new([]string)) {
			p.leftOut.add(r.name)
		}
	}
	added, removed := p.desired.set(key, admitted)
	if fit := p.noteRejections(key, rejections); (!all || !fit) && p.full[key.Namespace] == "" {
		p.full[key.Namespace] = p.desired.memory.Refuse("the namespace %+.64q publishes no further names in %s", key.Namespace, p.Zone).Error()
	}

	for _, r := range added {
		p.track(r.name, key.Namespace)
		p.noteChange(r.name)
	}
	for _, r := range removed {
		p.withdraw(r)
	}
	return len(added)+len(removed) > 0
}

// withdraw notes that current data has taken a record away, so that no doubt about other services keeps it.
func (p *Publisher) withdraw(r desiredRecord) {
	e := p.entries[r.name]
	if e == nil {
		return
	}
	ours := p.ownValues(r.name).union(valuesOf(e.previous))
	if len(ours) == 0 && !p.desired.has(r.name) {
		p.untrack(r.name) // Else such names would pile up while the zone cannot be read.
		return
	}
	// Another hub's records may lack what ours had, if a namespace is past its share.
	if ours.has(r.value) && (p.Eligible == nil || p.Eligible()) && !slices.Contains(e.withdrawn, r.value) {
		e.withdrawn = append(e.withdrawn, r.value)
	}
	p.noteChange(r.name)
}

func (p *Publisher) noteChange(name string) {
	p.retry(name)
	p.zone.outdate(name)
	if !p.report.isUnsettled(name) {
		p.noteOutcome(name, outcome{Pending, waitsForWrite})
	}
}
