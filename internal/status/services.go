package status

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// ErrNotFound is for a cluster or a service that is not there, and ErrUnknown for one of which the data cannot say.
var (
	ErrNotFound = errors.New("there is no")
	ErrUnknown  = errors.New("this server cannot tell")
)

// Service is one service of one cluster. Its name and namespace are in lower case, as in DNS.
type Service struct {
	Cluster   string `json:"cluster"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	State     State  `json:"state"`
	// Since is zero if the state is older than what the server remembers.
	Since time.Time `json:"since,omitzero"`
	// Reason is that of the first instance that is not healthy, or says that there is none.
	Reason         string          `json:"reason,omitempty"`
	Counts         Counts          `json:"counts"`
	VirtualAddress netip.Addr      `json:"virtual_address,omitzero"`
	Published      []PublishedName `json:"published,omitempty"`
}

// Filter picks services. An empty field picks any, but the home cluster.
type Filter struct {
	Cluster, Namespace string
	// Search is a part of the name.
	Search string
	State  State
	// From is the Next or Previous of a ServiceList.
	From  string
	Limit int
}

// ServiceList is one page of the services that a Filter picks, by name.
type ServiceList struct {
	Items []Service `json:"items"`
	// Offset counts those before the Items, and Total those on all pages.
	Offset int `json:"offset"`
	Total  int `json:"total"`
	// States counts them as if the filter had no State.
	States   map[State]int `json:"states"`
	Next     string        `json:"next,omitempty"`
	Previous string        `json:"previous,omitempty"`
	// Namespaces are the cluster's, up to maxNamespaces.
	Namespaces []string `json:"namespaces"`
	// Incomplete says why there may be more services, and Stale why these may be out of date.
	Incomplete string `json:"incomplete,omitempty"`
	Stale      string `json:"stale,omitempty"`
	// Unchecked is set without the option health.
	Unchecked bool `json:"unchecked,omitzero"`
}

const maxNamespaces = 500

// Services looks at every service, and keeps only those of the page.
func (s *Source) Services(filter Filter) (*ServiceList, error) {
	c, err := s.cluster(filter.Cluster)
	if err != nil {
		return nil, err
	}
	namespace, search := names.Fold(filter.Namespace), names.Fold(filter.Search)
	from, _ := url.PathUnescape(filter.From)
	fromNamespace, fromService, _ := strings.Cut(from, "/")
	listing := c.view.List(c.index, names.Selector{Namespace: namespace})
	list := &ServiceList{States: map[State]int{}, Incomplete: textOf(listing.Incomplete), Stale: textOf(listing.Stale), Unchecked: c.Health == nil}
	namespaces, earlier := map[string]bool{}, make([]registry.Key, filter.Limit)
	all := c.census(c.Snapshot)
	for key := range all.keys {
		if len(namespaces) < maxNamespaces {
			namespaces[printable(key.Namespace, longestName)] = true
		}
		if namespace != "" && key.Namespace != namespace || !strings.Contains(key.Service, search) {
			continue
		}
		t := all.tally(key)
		list.States[c.stateOf(t)]++
		if filter.State != "" && c.stateOf(t) != filter.State {
			continue
		}
		list.Total++
		switch {
		case cmp.Or(strings.Compare(key.Service, fromService), strings.Compare(key.Namespace, fromNamespace)) < 0:
			earlier[list.Offset%filter.Limit] = key
			list.Offset++
		case len(list.Items) < filter.Limit:
			list.Items = append(list.Items, c.service(t, publishedInList))
		case list.Next == "":
			list.Next = cursorOf(key)
		}
	}
	if list.Offset > 0 {
		list.Previous = cursorOf(earlier[max(list.Offset-filter.Limit, 0)%filter.Limit])
	}
	list.Namespaces = slices.Sorted(maps.Keys(namespaces))
	return list, nil
}

func cursorOf(key registry.Key) string {
	return url.PathEscape(key.Namespace) + "/" + url.PathEscape(key.Service)
}

func textOf(reason *view.Reason) string {
	if reason == nil {
		return ""
	}
	return printable(reason.Text, longestReason)
}

// clusterView is one cluster of a Source at one instant.
type clusterView struct {
	*view.Cluster
	ClusterParts
	source *Source
	view   *view.View
	index  int
	name   string
}

func (s *Source) cluster(name string) (*clusterView, error) {
	name = cmp.Or(names.Fold(name), view.Home)
	i := slices.IndexFunc(s.Options.PerCluster, func(c view.ClusterOptions) bool { return c.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("%w cluster %.80q", ErrNotFound, name)
	}
	return s.clusterIn(s.Live.Current(), i), nil
}

func (s *Source) clusterIn(v *view.View, i int) *clusterView {
	return &clusterView{Cluster: &v.Clusters[i], ClusterParts: s.Clusters[i], source: s, view: v, index: i, name: s.Options.PerCluster[i].Name}
}

func (c *clusterView) stateOf(t Tally) State {
	if c.Unusable != nil {
		return Unknown
	}
	return t.state()
}

func (c *clusterView) service(t Tally, mostPublished int) Service {
	service := Service{
		Cluster: c.name, Namespace: printable(t.Namespace, longestName), Name: printable(t.Service, longestName),
		State: c.stateOf(t), Since: c.History.get(t.Key).since, Counts: t.Counts, Reason: firstTrouble(c.Snapshot, t.Key),
		VirtualAddress: c.view.VirtualAddress(t.Key),
	}
	if t.MissingFrom != "" {
		service.Reason = "the job " + printable(t.MissingFrom, longestName) + " should run it, but Nomad lists no instance"
	}
	if service.State == Unknown {
		service.Reason = textOf(c.view.List(c.index, selectorOf(t.Key)).Incomplete)
	}
	if c.index == view.HomeIndex {
		published := c.source.publishedNames(c.Snapshot, t.Key)
		service.Published = published[:min(len(published), mostPublished)]
	}
	return service
}

func selectorOf(key registry.Key) names.Selector {
	return names.Selector{Namespace: key.Namespace, Service: key.Service}
}
