package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// consulZone is a consul_zone line.
type consulZone struct {
	name string
	// namespaces is empty for the default one.
	namespaces names.Namespaces
}

// nameOptions say which names there are, and for whom.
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
