package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// MaxInstances are shown at a time. That also keeps a _why answer within one TCP message.
const MaxInstances = 100

// oldResult is the age at which the alert on old check results begins, too.
const oldResult = time.Minute

// ServiceDetail is all that is shown of one service.
type ServiceDetail struct {
	Service
	Names     []Name       `json:"names"`
	Instances InstanceList `json:"instances"`
	// Changes has the latest first.
	Changes []Change `json:"changes"`
}

// Name is one way to ask for a service.
type Name struct {
	Name string `json:"name"`
	// Kind is "service", "virtual" or "short".
	Kind string `json:"kind"`
}

// InstanceList has the instances that are in trouble first.
type InstanceList struct {
	Items  []Instance `json:"items"`
	Offset int        `json:"offset"`
	Total  int        `json:"total"`
}

// Instance is a registration, and what a name makes of it. It has no tags and no check output.
type Instance struct {
	Cluster    string `json:"cluster"`
	Namespace  string `json:"namespace"`
	Service    string `json:"service"`
	Address    string `json:"address"`
	Port       int    `json:"port"`
	Job        string `json:"job"`
	Alloc      string `json:"alloc"`
	Node       string `json:"node"`
	NodeName   string `json:"node_name,omitempty"`
	Datacenter string `json:"datacenter"`

	// Verdict is one of view's outcomes.
	Verdict string    `json:"verdict"`
	Reason  string    `json:"reason,omitempty"`
	Share   float64   `json:"share"`
	Since   time.Time `json:"since,omitzero"`
	// Check names one that does not pass.
	Check string `json:"check,omitempty"`
	// Checks is "none", "off" without the option health, or "old" if ResultAt is long ago.
	Checks   string    `json:"checks,omitempty"`
	ResultAt time.Time `json:"result_at,omitzero"`
}

// Service also finds one that has gone, for as long as its changes are remembered.
func (s *Source) Service(cluster string, key registry.Key, offset int) (*ServiceDetail, error) {
	c, err := s.cluster(cluster)
	if err != nil {
		return nil, err
	}
	key = registry.Key{Namespace: names.Fold(key.Namespace), Service: names.Fold(key.Service)}
	selector := selectorOf(key)
	detail := &ServiceDetail{Service: c.service(c.census(c.Snapshot).tally(key), publishedInDetail), Changes: slices.Clone(c.History.get(key).changes)}
	slices.Reverse(detail.Changes)
	switch unknown := c.view.List(c.index, selector).Incomplete; {
	case c.HasService(key), detail.State == Down:
	case unknown != nil:
		return nil, fmt.Errorf("%w: %s", ErrUnknown, unknown.Text)
	case len(detail.Changes) == 0:
		return nil, fmt.Errorf("%w service %.80q in the namespace %.80q", ErrNotFound, key.Service, key.Namespace)
	default:
		detail.State = Gone
	}
	if c.index != view.HomeIndex {
		selector.Where = c.name
	}
	detail.Names = s.namesOf(selector)
	detail.Instances = s.instances(c.view, c.view.Verdicts(selector, view.Window{Cluster: c.name, Skip: offset, Limit: MaxInstances}))
	detail.Instances.Offset = offset
	return detail, nil
}

func (s *Source) namesOf(selector names.Selector) (list []Name) {
	if !names.IsLabel(selector.Service) || !names.IsLabel(selector.Namespace) {
		return nil
	}
	add := func(kind, name string) {
		if name != "" {
			list = append(list, Name{Name: trimDot(name), Kind: kind})
		}
	}
	zones := s.Options.Forward
	for i := range zones {
		add("service", zones[i:i+1].MainForm(selector))
	}
	if selector.Where == "" {
		add("virtual", zones.VirtualForm(selector))
		if s.ShortNames {
			add("short", selector.Service)
		}
	}
	return list
}

func (s *Source) instances(v *view.View, verdicts view.Verdicts) InstanceList {
	list := InstanceList{Total: verdicts.Total}
	for _, verdict := range verdicts.List {
		list.Items = append(list.Items, s.clusterIn(v, verdict.Cluster).instance(verdict))
	}
	return list
}

func (c *clusterView) instance(verdict view.Verdict) Instance {
	r, known := verdict.Instance.Registration, c.History.get(verdict.Key)
	instance := Instance{
		Cluster: c.name, Namespace: printable(verdict.Key.Namespace, longestName), Service: printable(verdict.Key.Service, longestName),
		Address: printable(r.Address, longestName), Port: r.Port, Job: printable(r.Job, longestName), Alloc: printable(r.Alloc, longestName),
		Node: printable(r.Node, longestName), NodeName: nodeName(c.Snapshot, r.Node), Datacenter: printable(r.Datacenter, longestName),
		Verdict: verdict.Outcome, Reason: printable(verdict.Reason, longestReason), Share: verdict.Share, Since: known.sinceOf(r.ID),
	}
	if c.Health == nil {
		instance.Checks = "off"
	} else if verdict.Outcome != view.Skipped {
		c.addChecks(&instance, verdict, c.Health.Withheld(c.Spelling(verdict.Key, verdict.Instance), r))
	}
	return instance
}

func (c *clusterView) addChecks(instance *Instance, verdict view.Verdict, checks registry.Withholding) {
	instance.Check, instance.ResultAt = printable(checks.Check, longestName), checks.ResultAt
	switch {
	case checks.Unchecked:
		instance.Checks = "none"
	case !checks.ResultAt.IsZero() && time.Since(checks.ResultAt) > oldResult:
		instance.Checks = "old"
	}
	if !verdict.Instance.Healthy() && !checks.Since.IsZero() {
		instance.Since = checks.Since
	}
	reason := verdict.Reason
	if verdict.Outcome == view.Served && checks.Doubt {
		reason = "only for want of another: " + checks.Reason
	}
	instance.Reason = withNodeName(c.view.Home().Snapshot, reason, checks.By)
}
