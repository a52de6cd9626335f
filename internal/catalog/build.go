package catalog

import (
	"fmt"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// maxWarnings bounds what is logged about one service.
const maxWarnings = 5

// readService parses the registrations of the sources into the next build of a service.
// That is not ready for queries until it has been through Inputs.complete.
func readService(old *service, sources []registry.Service, ownZones names.Zones) *service {
	s, count := &service{key: old.key, derived: old.derived.next()}, 0
	for _, source := range sources {
		count += len(source.Registrations)
		s.size += uint32(source.Size())
		s.unread = s.unread || source.Unread
		s.stale = s.stale || !source.StaleSince.IsZero()
	}
	s.instances = make([]Instance, 0, count)
	var (
		instance *Instance
		warnings []string
	)
	known := cursor(old.instances)
	for _, source := range sources {
		for i := range source.Registrations {
			registration := &source.Registrations[i]
			if _, same := known.find(registration); same != nil {
				s.instances = append(s.instances, *same)
			} else {
				s.instances = append(s.instances, readInstance(source.Key, registration, instance, ownZones))
			}
			instance = &s.instances[len(s.instances)-1]
			instance.Registration = registration
			warnings = s.noteFaults(instance, warnings)
		}
	}
	if len(sources) == 1 && sources[0].Key == *s.key && !s.unread && !s.stale && warnings == nil {
		s.registrations = sources[0].Registrations
	} else if len(sources) > 0 {
		s.unusual = &unusual{slices.Clone(sources), warnings}
	}
	return s
}

// noteFaults counts an instance's bad tags, and adds what is wrong with it to the warnings.
func (s *service) noteFaults(instance *Instance, warnings []string) []string {
	var faults []string
	if instance.hasBadTag {
		faults = new(details).tune(instance.Registration)
		s.badTags += int32(len(faults))
	}
	if port := instance.Registration.Port; instance.State == Skipped {
		faults = append(faults, "skipping an instance: "+instance.Reason)
	} else if port != int(instance.Port) {
		faults = append(faults, fmt.Sprintf("no SRV record for the port %d: expected 1 to 65535", port))
	}
	for _, fault := range faults {
		if len(warnings) < maxWarnings && !slices.Contains(warnings, fault) {
			warnings = append(warnings, fault)
		}
	}
	return warnings
}

// clone returns a service that can go through Inputs.complete again.
func (s *service) clone() *service {
	clone := &service{
		key: s.key, registrations: s.registrations, unusual: s.unusual, instances: slices.Clone(s.instances),
		tally: s.tally, derived: s.derived.next(),
	}
	clone.postings.Store(s.postings.Load())
	return clone
}

// withSources gives each instance with the key of its source, in Nomad's letter case.
func (s *service) withSources(yield func(registry.Key, *Instance) bool) {
	next := 0
	for _, source := range s.sources() {
		for range source.Registrations {
			if !yield(source.Key, &s.instances[next]) {
				return
			}
			next++
		}
	}
}

// track tells health and hostnames of the usable registrations of one source.
func (in *Inputs) track(s *service, source registry.Service, cold bool) {
	var hosts []string
	skipped := map[*registry.Registration]bool{}
	for key, instance := range s.withSources {
		switch {
		case instance.IP.IsValid(), key != source.Key:
		case instance.State == Skipped:
			skipped[instance.Registration] = true
		case instance.Host != nil && !instance.Host.Internal:
			hosts = append(hosts, instance.Target)
		}
	}
	slices.Sort(hosts)
	in.Hostnames.Track(source.Key, slices.Compact(hosts))
	if in.Health != nil {
		in.Health.Track(source.Key, without(source.Registrations, skipped), cold)
	}
}

// without makes no copy unless it must, since health keeps the result.
func without(registrations []registry.Registration, skipped map[*registry.Registration]bool) []registry.Registration {
	if len(skipped) == 0 {
		return registrations
	}
	var usable []registry.Registration
	for i := range registrations {
		if !skipped[&registrations[i]] {
			usable = append(usable, registrations[i])
		}
	}
	return usable
}

// complete adds what health and hostnames say now of the new instances, and of the outdated ones.
func (in *Inputs) complete(s *service, outdated func(*Instance) bool) {
	var last *Instance
	s.inState, s.lastResort = [states]int32{}, false
	for key, instance := range s.withSources {
		if instance.State != Skipped && (!instance.completed || instance.LastResort || outdated(instance)) {
			instance.State, instance.completed = Served, true
			if instance.setDetails(in.detailsNow(key, instance), last); instance.Reason != "" {
				instance.State = Withheld
			}
			last = instance
		}
		s.inState[instance.State]++
	}
	if s.inState[Served] == 0 {
		s.serveTheDoubted()
	}
	s.derived.instances.Store(int32(len(s.instances)))
}

func (in *Inputs) detailsNow(key registry.Key, instance *Instance) details {
	d := *instance.details
	if d.Host != nil && !d.Host.Internal {
		d.Host = &Host{Result: in.Hostnames.Lookup(key.Namespace, instance.Target)}
	}
	d.Reason, d.Unreachable = "", in.bridges.shadow(instance, d.Host)
	if in.Health != nil {
		withheld := in.Health.Withheld(key, instance.Registration)
		d.Reason, d.Doubted = withheld.Reason, withheld.Doubt && !d.Unreachable
	}
	d.Unhealthy, d.LastResort = d.Reason != "", false
	if d.Unreachable {
		d.Reason = reasonBridged
	}
	return d
}

func (s *service) serveTheDoubted() {
	var last *Instance
	for instance := range s.usable {
		if d := *instance.details; d.Doubted {
			d.Unhealthy, d.Doubted, d.LastResort = false, false, true
			instance.setDetails(d, last)
			instance.State, s.lastResort, last = Served, true, instance
			s.inState[Withheld]--
			s.inState[Served]++
		}
	}
}

func (s *service) usable(yield func(*Instance) bool) {
	for i := range s.instances {
		if instance := &s.instances[i]; instance.State != Skipped && !yield(instance) {
			return
		}
	}
}
