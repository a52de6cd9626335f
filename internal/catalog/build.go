package catalog

import (
	"fmt"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/chunked"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// maxWarnings bounds what is logged about one service.
const maxWarnings = 5

// draft is the next build of a service, while it is being made.
type draft struct {
	*Inputs
	old, built *service
	// instances starts as those of the old build. Only those that are not completed may be modified.
	instances chunked.List[*Instance]
	// lastResort is set while the service has no sound instance, and so serves those in doubt.
	lastResort bool
}

// span is the instances from one index up to another.
type span struct{ from, to int }

func (in *Inputs) newDraft(old *service) draft {
	built := &service{
		key: old.key, registrations: old.registrations, unusual: old.unusual, derived: old.derived.next(),
		size: old.size, unread: old.unread, stale: old.stale, irregular: old.irregular,
	}
	return draft{Inputs: in, old: old, built: built, instances: old.instances(), lastResort: !old.counts().hasSound()}
}

// update makes the next build of a service, one of whose sources has changed.
func (in *Inputs) update(old *service, source registry.Service, cold bool) change {
	d := in.newDraft(old)
	read := d.read(source)
	d.setSources(replaceSource(old.sources(), source))
	d.track(source, cold || old.unread || old.stale)
	if d.built.irregular {
		read = d.everything()
	}
	// Health tells of its news by itself, but a hostname may have been tracked only now.
	d.complete(read, func(instance *Instance) bool { return instance.Host != nil })
	return d.finish()
}

// refresh makes the next build of a service, after asking again about the outdated ones among some instances.
func (in *Inputs) refresh(old *service, among []span, outdated func(*Instance) bool) change {
	d := in.newDraft(old)
	d.complete(among, outdated)
	return d.finish()
}

func (d *draft) everything() []span { return []span{{0, d.instances.Len()}} }

func replaceSource(sources []registry.Service, source registry.Service) []registry.Service {
	sources = slices.DeleteFunc(slices.Clone(sources), func(other registry.Service) bool { return other.Key == source.Key })
	if !source.Gone() {
		sources = append(sources, source)
		slices.SortFunc(sources, func(a, b registry.Service) int { return compareKeys(&a.Key, &b.Key) })
	}
	return sources
}

// sourceOf returns the registrations that have a key in Nomad's letter case, and where their instances start, or would.
func (s *service) sourceOf(key registry.Key) (registrations registry.Registrations, start int) {
	for _, source := range s.sources() {
		if source.Key == key {
			registrations = source.Registrations
		} else if compareKeys(&source.Key, &key) < 0 {
			start += source.Registrations.Len()
		}
	}
	return registrations, start
}

// read parses the registrations that are new in a source, and returns where their instances are.
func (d *draft) read(source registry.Service) (read []span) {
	var (
		edits    chunked.Edits[*Instance]
		neighbor *Instance
	)
	if d.instances.Len() > 0 {
		neighbor = d.instances.At(0)
	}
	before, start := d.old.sourceOf(source.Key)
	for step := range source.Registrations.Diff(before) {
		if edits.Put(start+step.WasAt, start+step.WasEnd); step.Is == nil {
			continue
		}
		var instance Instance
		if step.Was != nil && step.Was.Equal(*step.Is) {
			instance = *d.instances.At(start + step.WasAt)
			instance.Registration = step.Is // So that the earlier one can be freed.
		} else {
			instance = readInstance(source.Key, step.Is, neighbor, d.Zones)
		}
		if last := len(read) - 1; last >= 0 && read[last].to == start+step.IsAt {
			read[last].to++
		} else {
			read = append(read, span{start + step.IsAt, start + step.IsEnd})
		}
		neighbor, d.built.irregular = &instance, d.built.irregular || instance.isIrregular()
		edits.Put(start+step.WasEnd, start+step.WasEnd, neighbor)
	}
	d.instances = d.instances.Splice(edits)
	return read
}

func (d *draft) setSources(sources []registry.Service) {
	s := d.built
	s.registrations, s.unusual, s.size, s.unread, s.stale = registry.Registrations{}, nil, 0, false, false
	for _, source := range sources {
		s.size += uint32(source.Size())
		s.unread = s.unread || source.Unread
		s.stale = s.stale || !source.StaleSince.IsZero()
	}
	var warnings []string
	if s.irregular {
		s.irregular = false
		for instance := range d.instances.All {
			if instance.isIrregular() {
				s.irregular, warnings = true, instance.appendFaults(warnings)
			}
		}
	}
	if len(sources) == 1 && sources[0].Key == *s.key && !s.unread && !s.stale && warnings == nil {
		s.registrations = sources[0].Registrations
	} else if len(sources) > 0 {
		s.unusual = &unusual{slices.Clone(sources), warnings}
	}
}

func (i *Instance) isIrregular() bool {
	return !i.IP.IsValid() || i.badTags > 0 || i.Registration.Port != int(i.Port)
}

// appendFaults adds what is wrong with an instance to the warnings.
func (i *Instance) appendFaults(warnings []string) []string {
	var faults []string
	if i.badTags > 0 {
		faults = new(details).tune(i.Registration)
	}
	if port := i.Registration.Port; i.State == Skipped {
		faults = append(faults, "skipping an instance: "+i.Reason)
	} else if port != int(i.Port) {
		faults = append(faults, fmt.Sprintf("no SRV record for the port %d: expected 1 to 65535", port))
	}
	for _, fault := range faults {
		if len(warnings) < maxWarnings && !slices.Contains(warnings, fault) {
			warnings = append(warnings, fault)
		}
	}
	return warnings
}

// track tells health and hostnames of the usable registrations of one source.
func (d *draft) track(source registry.Service, cold bool) {
	var (
		hosts   []string
		skipped chunked.Edits[*registry.Registration]
	)
	if d.built.irregular {
		_, start := d.built.sourceOf(source.Key)
		for i, instance := range d.instances.Range(start, start+source.Registrations.Len()) {
			if instance.State == Skipped {
				skipped.Put(i-start, i-start+1)
			} else if instance.Host != nil && !instance.Host.Internal {
				hosts = append(hosts, instance.Target)
			}
		}
	}
	slices.Sort(hosts)
	d.Hostnames.Track(source.Key, slices.Compact(hosts))
	if d.Health != nil {
		d.Health.Track(source.Key, source.Registrations.Splice(skipped), cold)
	}
}

// complete adds what health and hostnames say now of the new and the outdated ones among some instances.
func (d *draft) complete(among []span, outdated func(*Instance) bool) {
	d.revise(among, func(index int, instance *Instance) details {
		if instance.completed && !outdated(instance) {
			return *instance.details
		}
		return d.detailsNow(d.built.sourceAt(index), instance).asLastResort(d.lastResort)
	})
}

// revise gives the usable ones among some instances their next details.
func (d *draft) revise(among []span, next func(index int, instance *Instance) details) {
	var (
		edits chunked.Edits[*Instance]
		last  *Instance
	)
	for _, span := range among {
		for i, instance := range d.instances.Range(span.from, span.to) {
			if instance.State == Skipped {
				continue
			}
			details := next(i, instance)
			if instance.completed {
				if details == *instance.details {
					continue
				}
				instance = new(*instance)
				edits.Put(i, i+1, instance)
			}
			instance.setDetails(details, last)
			instance.State, instance.completed, last = details.state(), true, instance
		}
	}
	d.instances = d.instances.Splice(edits)
}

func (in *Inputs) detailsNow(key registry.Key, instance *Instance) details {
	d := *instance.details
	if d.Host != nil && !d.Host.Internal {
		// Details are compared by this pointer, so it changes only with the result.
		if now := in.Hostnames.Lookup(key.Namespace, instance.Target); !now.Equal(d.Host.Result) {
			d.Host = &Host{Result: now}
		}
	}
	d.Reason, d.Unreachable = "", in.bridges.shadow(instance, d.Host)
	if in.Health != nil {
		withheld := in.Health.Withheld(key, instance.Registration)
		d.Reason, d.Doubted = withheld.Reason, withheld.Doubt && withheld.Reason != "" && !d.Unreachable
	}
	d.Unhealthy, d.LastResort = d.Reason != "", false
	if d.Unreachable {
		d.Reason = reasonBridged
	}
	return d
}

// asLastResort serves an instance that is in doubt, or withholds it again.
func (d details) asLastResort(served bool) details {
	if d.Doubted || d.LastResort {
		d.Unhealthy, d.Doubted, d.LastResort = !served, !served, served
	}
	return d
}

func (d details) state() State {
	if d.Reason == "" || d.LastResort {
		return Served
	}
	return Withheld
}

// finish makes the build ready for queries.
func (d *draft) finish() change {
	c := compare(d.old, d.instances)
	counts := c.counts()
	if lastResort := !counts.hasSound(); lastResort != d.lastResort && counts.Unhealthy > 0 {
		d.revise(d.everything(), func(_ int, instance *Instance) details { return instance.asLastResort(lastResort) })
		c = compare(d.old, d.instances)
		counts = c.counts()
	}
	c.built = d.built
	d.built.derived.instances.Store(int32(d.instances.Len()))
	if d.instances.Len() <= fewInstances {
		d.built.few = make([]Instance, d.instances.Len())
		for i := range d.built.few {
			d.built.few[i] = *d.instances.At(i)
		}
		return c
	}
	counts.Services = 1
	d.built.many = &manyInstances{instances: d.instances, counts: counts}
	if c.isPatch() {
		c.patch()
	} else {
		d.built.many.postings = newPostings(d.instances)
	}
	if d.built.served.Load() == nil {
		d.built.served.Store(d.built.newPlainSet())
	}
	return c
}
