package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

func (d *draft) finishLocalities() error {
	everywhere := &view.Locality{Tiers: [][]view.Member{nil}, KeepsAll: true}
	d.Localities = map[string]*view.Locality{names.Everywhere: everywhere}
	for i, cluster := range d.Clusters {
		d.Localities[cluster.Name] = &view.Locality{Tiers: [][]view.Member{{{Cluster: i}}}}
		everywhere.Tiers[0] = append(everywhere.Tiers[0], view.Member{Cluster: i})
	}
	d.Localities[""] = d.Localities[view.Home]

	for _, l := range d.localities {
		if err := d.addLocality(l.args[0], l.args[1:]); err != nil {
			return l.errorf("locality: %w", err)
		}
	}
	if l := d.defaultLocality; l != nil {
		locality := d.Localities[names.Fold(l.args[0])]
		switch {
		case locality == nil || l.args[0] == "":
			return l.errorf("default_locality: got %q, expected the name of a locality or a cluster", l.args[0])
		case locality.CNAME != "":
			return l.errorf("default_locality: %q ends in a CNAME, which would make every name exist: expected a locality without one", l.args[0])
		}
		d.Localities[""] = locality
	}
	for _, l := range d.localities {
		if d.loops(d.Localities[names.Fold(l.args[0])]) {
			return l.errorf("locality: the CNAME of %q points back at it: expected a name that ends elsewhere", l.args[0])
		}
	}
	return nil
}

func (d *draft) addLocality(text string, tiers []string) error {
	name, err := parseWhere(text)
	switch {
	case err != nil:
		return err
	case d.clusterIndex(name) >= 0:
		return fmt.Errorf("%q is the name of a cluster: expected another", name)
	case d.Localities[name] != nil:
		return fmt.Errorf("there is already a locality %q: expected each name once", name)
	}
	locality := &view.Locality{}
	for i, tier := range tiers {
		if strings.HasSuffix(tier, ".") || strings.Contains(tier, "{") {
			locality.CNAME = names.Fold(tier)
			if i != len(tiers)-1 || !strings.HasSuffix(tier, ".") || !strings.Contains(locality.CNAME, "{service}") || locality.Target(&sample) == "" {
				return fmt.Errorf("got %q, expected as the last tier a DNS name that holds {service} and ends in a dot", tier)
			}
			break
		}
		members, err := d.parseTier(tier)
		if err != nil {
			return fmt.Errorf("tier %d of %q: %w", i+1, name, err)
		}
		locality.Tiers = append(locality.Tiers, members)
	}
	d.Localities[name] = locality
	return nil
}

func (d *draft) parseTier(text string) ([]view.Member, error) {
	var members []view.Member
	for part := range strings.SplitSeq(names.Fold(text), ",") {
		member, err := d.parseMember(part)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(members, func(other view.Member) bool { other.Share = member.Share; return other == member }) {
			return nil, fmt.Errorf("got %q twice, expected each member once", part)
		}
		members = append(members, member)
	}
	return members, nil
}

var errEmptyMember = errors.New("an empty member, as from an unset variable or a comma before a space: " +
	"expected DATACENTER, CLUSTER, CLUSTER/DATACENTER or node=ID")

func (d *draft) parseMember(text string) (member view.Member, err error) {
	text, share, weighted := strings.Cut(text, ":")
	if weighted {
		if member.Share, err = parseCount(share, math.MaxUint8); err != nil {
			return member, fmt.Errorf("weight: %w", err)
		}
	}
	cluster, datacenter, qualified := strings.Cut(text, "/")
	node, isNode := strings.CutPrefix(text, "node=")
	switch index := d.clusterIndex(cluster); {
	case cluster == "" || qualified && datacenter == "" || isNode && node == "":
		return member, errEmptyMember
	case isNode:
		member.Node = node
	case strings.ContainsAny(text, "=*"):
		return member, fmt.Errorf("got %q, expected DATACENTER, CLUSTER, CLUSTER/DATACENTER or node=ID", text)
	case index >= 0:
		member.Cluster, member.Datacenter = index, datacenter
	case qualified:
		return member, fmt.Errorf("no cluster %q: expected home or the name of a cluster block", cluster)
	default:
		member.Datacenter = text
	}
	return member, nil
}

func (d *draft) clusterIndex(name string) int {
	return slices.IndexFunc(d.Clusters, func(cluster Cluster) bool { return cluster.Name == name })
}

// sample stands for any service when a CNAME is checked.
var sample = names.Selector{Service: "a", Namespace: "b"}

// loops reports whether a locality's CNAME leads back to it, directly or through others.
func (d *draft) loops(start *view.Locality) bool {
	locality, selector := start, sample
	for range d.Localities {
		target := locality.Target(&selector)
		zone := d.Zones.Match(target)
		if target == "" || zone == nil {
			return false
		}
		name := zone.Parse(target)
		if locality, selector = d.Localities[name.Where], name.Selector; name.Kind != names.Instances || locality == nil {
			return false
		}
		if locality == start {
			return true
		}
	}
	return false
}
