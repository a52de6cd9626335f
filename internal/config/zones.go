package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// queryLocality is the locality that stands in for Consul's prepared queries.
const queryLocality = "near"

// consulZone is a consul_zone line.
type consulZone struct {
	name string
	// namespaces is empty for the default one.
	namespaces names.Namespaces
}

// nameOptions say which names there are.
var nameOptions = options[stanza]{
	"default_namespace": {usage: "NAME", minArgs: 1, maxArgs: 1, apply: func(s *stanza, l *line) (err error) {
		s.DefaultNamespace, err = parseLabel(l.args[0])
		return err
	}},
	"consul_zone": {usage: "ZONE [NAMESPACE...]", minArgs: 1, maxArgs: unlimited, repeats: true, apply: (*stanza).addConsulZone},
	"fallthrough": {usage: "[ZONES...]", maxArgs: unlimited, apply: func(s *stanza, l *line) error {
		zones, err := parseZones(l.args)
		s.Fall.SetZonesFromArgs(zones)
		return err
	}},
	"node_names": {apply: func(s *stanza, _ *line) error {
		s.NodeNames = true
		return nil
	}},
	"srv_targets": {usage: "zone|parent", minArgs: 1, maxArgs: 1, apply: (*stanza).setTargets},
	"explain": {usage: "[CIDR...]", maxArgs: unlimited, apply: func(s *stanza, l *line) error {
		s.Explain = true
		return s.ExplainTo.add(l.args)
	}},
	"allow": {usage: "CIDR...", minArgs: 1, maxArgs: unlimited, repeats: true, apply: func(s *stanza, l *line) error {
		return s.Allow.add(l.args)
	}},
}

// adviceFor says what to write in place of an option that other plugins have, or is empty.
func adviceFor(l *line) string {
	if l.name != "zone" && l.name != "zones" && l.name != "domain" {
		return ""
	}
	zones, err := parseZones(l.args)
	if err != nil || len(zones) == 0 || slices.ContainsFunc(l.args, looksLikeToken.MatchString) {
		return `write the zones before the brace, as in "nomad service.nomad {"`
	}
	return fmt.Sprintf(`write the zones before the brace, as in "nomad %s {"`, strings.Join(l.args, " "))
}

func (s *stanza) setTargets(l *line) error {
	choice := strings.ToLower(l.args[0])
	if choice != "zone" && choice != "parent" {
		return fmt.Errorf("got %q, expected zone or parent", l.args[0])
	}
	s.parentTargets = choice == "parent"
	return nil
}

func (s *stanza) addConsulZone(l *line) error {
	zones, err := parseZones(l.args[:1])
	if err != nil {
		return err
	}
	if names.NewZone(zones[0], "").Style == names.Reverse {
		return fmt.Errorf("got the reverse zone %q, expected a zone such as consul", zones[0])
	}
	var namespaces []string
	for _, arg := range l.args[1:] {
		if arg != string(names.AllNamespaces) && !names.IsLabel(arg) {
			return fmt.Errorf("got %q, expected namespaces with spaces between, or * for all; another zone takes a line of its own", arg)
		}
		namespaces = append(namespaces, names.Fold(arg))
	}
	zone := consulZone{zones[0], names.JoinNamespaces(namespaces...)}
	if slices.ContainsFunc(s.consulZones, func(other consulZone) bool { return other.name == zone.name && other != zone }) {
		return errors.New("the zone is already set with other namespaces: expected them all on one line")
	}
	s.consulZones = append(s.consulZones, zone)
	return nil
}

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
