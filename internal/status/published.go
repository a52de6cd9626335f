package status

import (
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// How many of a service's published names are shown.
const (
	publishedInList   = 3
	publishedInDetail = 100
)

// maxRequesters are listed of the services that share a published name.
const maxRequesters = 10

// Requested is the state of every name on a follower, which does not read the zone.
const Requested publish.State = "requested"

// PublishedName is a name in an outside zone. A rejected one is only in its Detail.
type PublishedName struct {
	Name   string        `json:"name,omitempty"`
	State  publish.State `json:"state"`
	Detail string        `json:"detail,omitempty"`
}

// Failed reports whether the name stays unpublished until somebody acts.
func (n PublishedName) Failed() bool { return n.State != Requested && n.State.Failed() }

func publishedName(status publish.NameStatus) PublishedName {
	return PublishedName{printable(trimDot(status.Name), longestReason), status.State, printable(status.Detail, longestReason)}
}

func (s *Source) publishedNames(home *catalog.Snapshot, key registry.Key) (list []PublishedName) {
	registrations := func(yield func(*registry.Registration) bool) {
		for _, instance := range home.InstancesOf(key) {
			if !yield(instance.Registration) {
				return
			}
		}
	}
	for _, current := range s.Publishers {
		zone := current().Status()
		for _, status := range zone.OfService(key, registrations) {
			if status.State == publish.Rejected {
				status.Name = ""
			}
			list = append(list, publishedName(status))
		}
		if zone.Role != publish.Idle {
			continue
		}
		for _, name := range requestedNames(home, key) {
			requested := PublishedName{trimDot(name), Requested, "only the hubs know whether it is published"}
			if isWithin(name, zone.Zone) && !slices.Contains(list, requested) {
				list = append(list, requested)
			}
		}
	}
	return list
}

// requestedNames returns the first names that a service's tags ask for, in lower case and with a final dot.
func requestedNames(home *catalog.Snapshot, key registry.Key) (list []string) {
	for _, instance := range home.InstancesOf(key) {
		for option, value := range instance.Registration.TagOptions() {
			if option != "dns.publish" || len(list) == publishedInDetail || !names.IsDomain(strings.TrimPrefix(trimDot(value), "*.")) {
				continue
			}
			if name := names.Fold(trimDot(value)) + "."; !slices.Contains(list, name) {
				list = append(list, name)
			}
		}
	}
	return list
}

func trimDot(name string) string { return strings.TrimSuffix(name, ".") }

func isWithin(name, zone string) bool { return name == zone || strings.HasSuffix(name, "."+zone) }

func (s *Source) publishes(name string) bool {
	return slices.ContainsFunc(s.Publishers, func(current func() *publish.Publisher) bool { return isWithin(name, current().Status().Zone) })
}

func (q *question) explainPublished(name string) error {
	e, home := q.answer, q.view.Home().Snapshot
	e.ReadAs, e.Result, e.Reason, e.merged = "a name in a published zone", Elsewhere, "the zone's own servers", true
	for key := range (census{Snapshot: home}).keys {
		if q.asker.Confined && key.Namespace != names.Fold(q.asker.Namespace) || !slices.Contains(requestedNames(home, key), name) {
			continue
		}
		verdicts := q.view.Verdicts(selectorOf(key), view.Window{Cluster: view.Home, Limit: MaxInstances - len(e.Instances.Items)})
		if err := q.addInstances(verdicts); err != nil {
			return err
		}
		q.note("the service %s in the namespace %s asks for it", key.Service, key.Namespace)
		for _, published := range q.publishedNames(home, key) {
			isThis := published.Name == e.Name || published.State == publish.Rejected && strings.Contains(names.Fold(published.Detail), `"`+e.Name)
			if isThis && !slices.Contains(e.Published, published) {
				e.Published = append(e.Published, published)
				e.Works = e.Works || verdicts.Targets > 0 && published.State == publish.Published
			}
		}
		if len(e.Notes) == maxRequesters {
			return nil
		}
	}
	if len(e.Notes) == 0 && q.asker.Confined {
		q.note("no service in the namespace %s has the tag dns.publish=%s", q.asker.Namespace, e.Name)
	} else if len(e.Notes) == 0 {
		q.note("no service has the tag dns.publish=%s", e.Name)
	}
	return nil
}
