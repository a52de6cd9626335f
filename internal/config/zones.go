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
func (s *stanza) finishZones(args, blockKeys []string) error {
	listed, err := parseZones(args)
	if err != nil {
		return err
	}
	if len(args) == 0 {
		listed = zonesOfBlock(blockKeys)
	}
	for _, zone := range s.consulZones {
		listed = append(listed, zone.name)
	}
	for _, name := range listed {
		zone := s.newZone(name)
		if zone.Style != names.Reverse && !names.Fits(strings.Repeat("f", names.LongestEndpointLabel)+zone.AddrSuffix) {
			return fmt.Errorf("the zone %q leaves no room for SRV targets: expected at most 200 characters", name)
		}
		if !slices.Contains(s.Zones.Names(), name) {
			s.Zones = append(s.Zones, zone)
		}
	}
	if len(args) == 0 {
		// A block such as default.service.nomad takes a part of the zone that we have by default.
		s.NestIn(names.Zones{names.NewZone(names.DefaultZone, "")})
	}
	s.Zones.Nest()
	s.addBlockSubzones(plugin.OriginsFromArgsOrServerBlock(nil, blockKeys))
	s.finishReverseZones()
	for i := range s.Clusters {
		s.Clusters[i].Selection.Nodes = s.NodeNames
	}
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
func (s *stanza) addBlockSubzones(blockZones plugin.Zones) {
	for _, name := range blockZones {
		parent, zone := s.Zones.Match(name), s.newZone(name)
		if parent != nil && blockZones.Matches(parent.Name) == "" && zone.Nest(parent) {
			s.Zones = append(s.Zones, zone)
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

func (s *stanza) newZone(name string) names.Zone {
	zone := names.NewZone(name, s.DefaultNamespace)
	if i := slices.IndexFunc(s.consulZones, func(zone consulZone) bool { return zone.name == name }); i >= 0 {
		zone = s.newConsulZone(s.consulZones[i])
	}
	zone.Nodes, zone.Virtual, zone.ParentTargets = s.NodeNames, s.Virtual.IsValid(), s.parentTargets
	return zone
}

func (s *stanza) newConsulZone(line consulZone) names.Zone {
	if line.namespaces == "" {
		line.namespaces = names.JoinNamespaces(s.DefaultNamespace)
	}
	zone := names.NewConsulZone(line.name, line.namespaces)
	for _, cluster := range s.Clusters {
		zone.Peers = append(zone.Peers, cluster.Name)
	}
	if s.hasLocality(queryLocality) {
		zone.QueryWhere = queryLocality
	}
	// With nothing here to stand in for them, prepared queries are left to the Consul behind us.
	zone.Queries = zone.QueryWhere != "" || !s.Fall.Through("query."+line.name)
	return zone
}

func (s *stanza) hasLocality(name string) bool {
	return slices.ContainsFunc(s.localities, func(l *line) bool { return names.Fold(l.args[0]) == name })
}

func (c *Config) finishReverseZones() {
	c.Forward = c.Zones.Forward()
	for i := range c.Zones {
		if zone := &c.Zones[i]; zone.Style == names.Reverse {
			zone.NameServer = c.Forward[0].NameServer // A name that resolves.
		}
	}
}
