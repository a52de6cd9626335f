package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// queryLocality is the locality that stands in for Consul's prepared queries.
const queryLocality = "near"

// finishZones needs the clusters, and the lines of the localities.
func (d *draft) finishZones(args, blockKeys []string) error {
	listed, err := parseZones(args)
	if err != nil {
		return err
	}
	if len(args) == 0 {
		listed = zonesOfBlock(blockKeys)
	}
	for _, zone := range d.consulZones {
		listed = append(listed, zone.name)
	}
	for _, name := range listed {
		zone := d.newZone(name)
		if zone.Style != names.Reverse && !names.Fits(strings.Repeat("f", names.LongestEndpointLabel)+zone.AddrSuffix) {
			return fmt.Errorf("the zone %q leaves no room for SRV targets: expected at most 200 characters", name)
		}
		if !slices.Contains(d.Zones.Names(), name) {
			d.Zones = append(d.Zones, zone)
		}
	}
	if len(args) == 0 {
		// A block such as default.service.nomad takes a part of the zone that we have by default.
		d.NestIn(names.Zones{names.NewZone(names.DefaultZone, "")})
	}
	d.Zones.Nest()
	d.addBlockSubzones(plugin.OriginsFromArgsOrServerBlock(nil, blockKeys))
	d.finishReverseZones()
	return nil
}

// NestIn makes sub-zones of the zones that are plainly parts of others. They keep their own options.
func (c *Config) NestIn(others names.Zones) {
	for i := range c.Zones {
		zone := &c.Zones[i]
		if other := others.Above(zone.Name); other != nil && other.Style == names.Native {
			parent := *other
			parent.DefaultNamespace, parent.Nodes, parent.Virtual, parent.ParentTargets = zone.DefaultNamespace, zone.Nodes, zone.Virtual, zone.ParentTargets
			zone.NestIfPart(&parent)
		}
	}
	c.finishReverseZones()
}

// addBlockSubzones makes a sub-zone of each zone of the block that gets only a part of one
// of ours. The SOA and the SRV targets of the whole would lie where no query for them arrives.
func (d *draft) addBlockSubzones(blockZones plugin.Zones) {
	for _, name := range blockZones {
		parent, zone := d.Zones.Match(name), d.newZone(name)
		if parent != nil && blockZones.Matches(parent.Name) == "" && zone.Nest(parent) {
			d.Zones = append(d.Zones, zone)
		}
	}
}

func zonesOfBlock(keys []string) []string {
	zones := plugin.OriginsFromArgsOrServerBlock(nil, keys)
	for i, zone := range zones {
		if zone == "." {
			zones[i] = names.DefaultZone
		}
	}
	if len(zones) == 0 {
		return []string{names.DefaultZone}
	}
	return zones
}

func (d *draft) newZone(name string) names.Zone {
	zone := names.NewZone(name, d.DefaultNamespace)
	if i := slices.IndexFunc(d.consulZones, func(zone consulZone) bool { return zone.name == name }); i >= 0 {
		zone = d.newConsulZone(d.consulZones[i])
	}
	zone.Nodes, zone.Virtual, zone.ParentTargets = d.NodeNames, d.Virtual.IsValid(), d.parentTargets
	return zone
}

func (d *draft) newConsulZone(line consulZone) names.Zone {
	if line.namespaces == "" {
		line.namespaces = names.JoinNamespaces(d.DefaultNamespace)
	}
	zone := names.NewConsulZone(line.name, line.namespaces)
	for _, cluster := range d.Clusters {
		zone.Clusters = append(zone.Clusters, cluster.Name)
	}
	if d.hasLocality(queryLocality) {
		zone.QueryWhere = queryLocality
	}
	// With nothing here to stand in for them, prepared queries are left to the Consul behind us.
	zone.Queries = zone.QueryWhere != "" || !d.Fall.Through("query."+line.name)
	return zone
}

func (d *draft) hasLocality(name string) bool {
	return slices.ContainsFunc(d.localities, func(l *line) bool { return names.Fold(l.args[0]) == name })
}

func (c *Config) finishReverseZones() {
	c.Forward = c.Zones.Forward()
	for i := range c.Zones {
		if zone := &c.Zones[i]; zone.Style == names.Reverse {
			zone.NameServer = c.Forward[0].NameServer // A name that resolves.
		}
	}
}
