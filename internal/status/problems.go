package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/capture"
	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/internal/virtual"
)

// Severity is Critical if clients are failing now.
type Severity string

// The severities, which sort by their names.
const (
	Critical Severity = "critical"
	Warning  Severity = "warning"
)

// Problem is one thing that is wrong now.
type Problem struct {
	Severity Severity  `json:"severity"`
	Title    string    `json:"title"`
	Detail   string    `json:"detail,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	// Service is set for a problem of one service, and More for those of a state that are not listed.
	Service *Service `json:"service,omitempty"`
	More    *Filter  `json:"-"`
}

// maxProblems are listed of each kind.
const maxProblems = 8

// Overview is what somebody on call looks at first.
type Overview struct {
	// Items has the critical ones first.
	Items []Problem `json:"items"`
	// Changes are those of the home cluster's services that changed last.
	Changes []Change `json:"changes"`
}

// Overview has the problems of this server and of all services.
func (s *Source) Overview() *Overview {
	list, v := Full(s).problems(), s.Live.Current()
	for i := range v.Clusters {
		list = append(list, s.clusterIn(v, i).serviceProblems()...)
	}
	return &Overview{Items: list.sorted(), Changes: s.Clusters[view.HomeIndex].History.latest(maxProblems)}
}

type problems []Problem

func (p *problems) add(severity Severity, detail, format string, args ...any) {
	*p = append(*p, Problem{Severity: severity, Title: printable(fmt.Sprintf(format, args...), longestReason), Detail: printable(detail, longestReason)})
}

func (p problems) sorted() []Problem {
	slices.SortStableFunc(p, func(a, b Problem) int { return cmp.Compare(a.Severity, b.Severity) })
	return p
}

func (c *clusterView) serviceProblems() (list problems) {
	all := c.census(c.Snapshot)
	if c.Unusable != nil || !all.mayHaveDown() && c.Counts.Instances[catalog.Skipped] == 0 {
		return nil
	}
	severities, seen := map[State]Severity{Down: Critical, Degraded: Warning, Unusable: Warning}, map[State]int{}
	for key := range all.keys {
		t := all.tally(key)
		if severities[t.state()] == "" {
			continue
		}
		if seen[t.state()]++; seen[t.state()] > maxProblems {
			continue
		}
		service := c.service(t, 0)
		title := fmt.Sprintf("%s has %d of %d instances healthy", service.Name, t.Healthy, t.Total())
		switch service.State {
		case Down:
			title = service.Name + " has no healthy instance"
		case Unusable:
			title = service.Name + " cannot be put into DNS"
		default:
		}
		list = append(list, Problem{Severity: severities[service.State], Title: title, Detail: service.Reason, Since: service.Since, Service: &service})
	}
	for _, state := range []State{Down, Degraded, Unusable} {
		if more := seen[state] - maxProblems; more > 0 {
			list.add(severities[state], "", "And %d more %s", more, state)
			list[len(list)-1].More = &Filter{Cluster: c.name, State: state}
		}
	}
	return list
}

// problems are those of the server itself. The report must be a full one.
func (r *Report) problems() (list problems) {
	for i := range r.Clusters {
		list.addData(&r.Clusters[i])
		list.addPeers(&r.Clusters[i])
	}
	if r.Virtual != nil && r.Virtual.Failing {
		list.add(Critical, "They no longer follow the instances. The log says why.", "The rules of virtual addresses cannot be written")
	}
	if r.Virtual != nil && r.Virtual.Services[virtual.NoAddress] > 0 {
		list.add(Warning, "Widen the range.", "No virtual address is left for %s", Plural(r.Virtual.Services[virtual.NoAddress], "service"))
	}
	if r.Capture != nil && r.Capture.State != capture.Active {
		list.add(Critical, "The log says why, and how to mend it.", "Capture is %s, so this node's tasks do not resolve Nomad's names", r.Capture.State)
	}
	for _, zone := range r.Publishers {
		list.addPublishing(zone)
	}
	for _, share := range r.Memory {
		if share.Exhausted {
			list.add(Warning, "The log says what is left out. Raise the job's variable memory.", "The memory for %s is full", share.Part)
		}
	}
	return list
}

func (p *problems) addData(c *Cluster) {
	nomad, before := "Nomad", len(*p)
	if c.Name != view.Home {
		nomad = "the cluster " + c.Name
	}
	cause := cmp.Or(c.Status.Problem, "it has not answered yet")
	if c.Status.LastError != "" {
		cause += ": " + c.Status.LastError
	}
	switch c.State() {
	case view.StateLoading:
		p.add(Critical, cause, "Nothing is loaded from %s, so its names answer SERVFAIL", nomad)
	case view.StateExpired:
		p.add(Critical, cause, "The data of %s is older than max_stale, so its names answer SERVFAIL", nomad)
	case view.StateStale:
		p.add(Warning, cause, "Answers no longer follow %s", nomad)
	}
	if len(*p) > before {
		(*p)[before].Since = c.Status.StaleSince
	}
	if denied := c.Status.Scope.Denied; len(denied) > 0 {
		p.add(Warning, strings.Join(denied, ", "), "This server cannot read all of %s in %s", Plural(len(denied), "namespace"), nomad)
	}
	if c.Health != nil && c.Health.Unreadable > 0 {
		p.add(Warning, "The log says why.", "The checks of %s cannot be read from %s", Plural(c.Health.Unreadable, "allocation"), nomad)
	}
	if c.Hostnames.Unresolved > 0 {
		p.add(Warning, "The log names them. Check the option resolvers.", "No address is known for %s in %s", Plural(c.Hostnames.Unresolved, "hostname"), nomad)
	}
}

func (p *problems) addPeers(c *Cluster) {
	if c.Peers == nil {
		return
	}
	if c.Peers.Role == peers.Alone && c.Peers.Registered > 1 {
		p.add(Warning, "Open the job's dynamic ports between the nodes.", "This server reaches none of its peers")
	}
	if len(c.Peers.Absent) > 0 {
		var nodes []string
		for _, id := range slices.Sorted(maps.Keys(c.Peers.Absent))[:min(len(c.Peers.Absent), maxProblems)] {
			nodes = append(nodes, fmt.Sprintf("%s (%s)", cmp.Or(nodeName(c.Snapshot, id), id), c.Peers.Absent[id]))
		}
		p.add(Critical, strings.Join(nodes, ", "), "No DNS server works on %s", Plural(len(c.Peers.Absent), "node"))
	}
}

func (p *problems) addPublishing(zone *publish.Status) {
	if zone.Error != "" {
		p.add(Warning, zone.Error, "Cannot publish in %s", trimDot(zone.Zone))
	}
	failed := slices.DeleteFunc(slices.Concat(zone.Unsettled, zone.Rejected), func(name publish.NameStatus) bool { return !name.State.Failed() })
	for _, name := range failed[:min(len(failed), maxProblems)] {
		if name.State == publish.Rejected {
			p.add(Warning, name.Detail, "%s asks for a name that cannot be published", name.Name)
		} else {
			p.add(Warning, name.Detail, "%s is not published (%s)", trimDot(name.Name), name.State)
		}
	}
}
