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
	s, size := &service{key: old.key, sources: sources, derived: old.derived.next()}, 0
	for _, source := range sources {
		size += len(source.Registrations)
		s.unread = s.unread || source.Unread
		s.stale = s.stale || !source.StaleSince.IsZero()
	}
	s.instances = make([]Instance, 0, size)
	var instance *Instance
	known := cursor(old.instances)
	for _, source := range sources {
		for i := range source.Registrations {
			registration := &source.Registrations[i]
			if same := known.find(registration); same != nil {
				s.instances = append(s.instances, *same)
			} else {
				s.instances = append(s.instances, readInstance(source.Key, registration, instance, ownZones))
			}
			instance = &s.instances[len(s.instances)-1]
			instance.Registration = registration
			s.tune(instance)
		}
	}
	return s
}

// tune applies an instance's tags, and notes what is wrong with it.
func (s *service) tune(instance *Instance) {
	warnings := instance.tune()
	s.badTags += int32(len(warnings))
	if port := instance.Registration.Port; instance.State == Skipped {
		warnings = append(warnings, "skipping an instance: "+instance.Reason)
	} else if port != int(instance.Port) {
		warnings = append(warnings, fmt.Sprintf("no SRV record for the port %d: expected 1 to 65535", port))
	}
	for _, warning := range warnings {
		if logged := s.logged(); len(logged) < maxWarnings && !slices.Contains(logged, warning) {
			s.warnings = new(append(logged, warning))
		}
	}
}

// clone returns a service that can go through Inputs.complete again.
func (s *service) clone() *service {
	clone := &service{
		key: s.key, sources: s.sources, instances: slices.Clone(s.instances), derived: s.derived.next(),
		tally: s.tally, warnings: s.warnings,
	}
	clone.postings.Store(s.postings.Load())
	return clone
}

// withSources gives each instance with the key of its source, in Nomad's letter case.
func (s *service) withSources(yield func(registry.Key, *Instance) bool) {
	next := 0
	for _, source := range s.sources {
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
		case key != source.Key:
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

// complete adds what health and hostnames say now.
func (in *Inputs) complete(s *service) {
	anyServed := false
	s.lastResort = false
	for key, instance := range s.withSources {
		if instance.State != Skipped {
			in.completeInstance(key, instance)
		}
		anyServed = anyServed || instance.State == Served
	}
	s.inState = [states]int32{}
	for _, instance := range s.withSources {
		if instance.Doubted && !anyServed {
			instance.State, instance.Unhealthy, instance.Doubted, instance.LastResort = Served, false, false, true
			s.lastResort = true
		}
		s.inState[instance.State]++
	}
	s.derived.instances.Store(int32(len(s.instances)))
	if len(s.instances) > fewInstances {
		s.plainSet() // Too slow to leave to a query.
	}
}

func (in *Inputs) completeInstance(key registry.Key, instance *Instance) {
	if instance.Host != nil && !instance.Host.Internal {
		instance.Host = &Host{Result: in.Hostnames.Lookup(key.Namespace, instance.Target)}
	}
	instance.State, instance.Reason, instance.Unreachable = Served, "", in.bridges.shadow(instance)
	if in.Health != nil {
		withheld := in.Health.Withheld(key, instance.Registration)
		instance.Reason, instance.Doubted = withheld.Reason, withheld.Doubt && !instance.Unreachable
	}
	instance.Unhealthy, instance.LastResort = instance.Reason != "", false
	if instance.Unreachable {
		instance.Reason = reasonBridged
	}
	if instance.Reason != "" {
		instance.State = Withheld
	}
}

// sameRecords reports whether two builds of the same sources give the same records, TTLs aside.
func sameRecords(a, b *service) bool {
	return slices.EqualFunc(a.instances, b.instances, func(a, b Instance) bool {
		return a.State == b.State && a.Doubted == b.Doubted && a.Unreachable == b.Unreachable &&
			(a.Host == nil || slices.Equal(a.Host.Addrs, b.Host.Addrs))
	})
}
