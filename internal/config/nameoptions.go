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
var nameOptions = options[draft]{
	"default_namespace": {usage: "NAME", minArgs: 1, maxArgs: 1, apply: func(d *draft, l *line) (err error) {
		d.DefaultNamespace, err = parseLabel(l.args[0])
		return err
	}},
	"consul_zone": {usage: "ZONE [NAMESPACE...]", minArgs: 1, maxArgs: unlimited, repeats: true, apply: (*draft).addConsulZone},
	"fallthrough": {usage: "[ZONES...]", maxArgs: unlimited, apply: func(d *draft, l *line) error {
		zones, err := parseZones(l.args)
		d.Fall.SetZonesFromArgs(zones)
		return err
	}},
	"node_names": {apply: func(d *draft, _ *line) error {
		d.NodeNames = true
		return nil
	}},
	"srv_targets": {usage: "zone|parent", minArgs: 1, maxArgs: 1, apply: (*draft).setTargets},
	"explain": {usage: "[CIDR...]", maxArgs: unlimited, repeats: true, apply: func(d *draft, l *line) error {
		d.Explain = true
		return d.ExplainTo.Add(l.args)
	}},
	"allow": {usage: "CIDR...", minArgs: 1, maxArgs: unlimited, repeats: true, apply: func(d *draft, l *line) error {
		return d.Allow.Add(l.args)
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

func (d *draft) setTargets(l *line) error {
	choice := strings.ToLower(l.args[0])
	if choice != "zone" && choice != "parent" {
		return fmt.Errorf("got %q, expected zone or parent", l.args[0])
	}
	d.parentTargets = choice == "parent"
	return nil
}

func (d *draft) addConsulZone(l *line) error {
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
	if slices.ContainsFunc(d.consulZones, func(other consulZone) bool { return other.name == zone.name && other != zone }) {
		return errors.New("the zone is already set with other namespaces: expected them all on one line")
	}
	d.consulZones = append(d.consulZones, zone)
	return nil
}
