package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"

	"github.com/corednsnomad/coredns-nomad/internal/view"
)

const (
	defaultTTL            = 5
	defaultStartupTimeout = 5 * time.Second
)

// draft is a Config while its lines are read. What depends on other lines waits for finish.
type draft struct {
	Config
	home            clusterDraft
	others          []*clusterDraft
	localAgent      *clusterDraft
	consulZones     []consulZone
	parentTargets   bool
	localities      []*line
	defaultLocality *line
	negativeTTLSet  bool
}

// Parse reads the nomad stanza of a server block, and the NOMAD_* variables.
func Parse(c *caddy.Controller) (*Config, error) {
	lines := readLines(c)
	if len(lines) == 0 {
		return nil, errors.New("expected a nomad stanza")
	}
	if len(lines) > 1 {
		return nil, lines[1].errorf("%w: expected one nomad stanza, with its { on the first line", plugin.ErrOnce)
	}
	head := &lines[0]
	d := &draft{
		Config: Config{Options: view.Options{DefaultNamespace: "default", TTL: defaultTTL}, StartupTimeout: defaultStartupTimeout},
		home:   clusterDraft{Cluster: Cluster{Name: view.Home}, root: dnsserver.GetConfig(c).Root},
	}
	if err := stanzaOptions().read(d, head.block); err != nil {
		return nil, err
	}
	if !d.negativeTTLSet {
		d.NegativeTTL = min(defaultTTL, d.TTL)
	}
	if err := d.finishClusters(); err != nil {
		return nil, head.errorf("%w", err)
	}
	if err := d.finishZones(head.args, c.ServerBlockKeys); err != nil {
		return nil, head.errorf("%w", err)
	}
	d.finishLocalNode()
	if err := cmp.Or(d.checkVirtual(), d.checkPublish(), d.checkStatusPage()); err != nil {
		return nil, head.errorf("%w", err)
	}
	if err := d.finishLocalities(); err != nil {
		return nil, err
	}
	return &d.Config, nil
}

func stanzaOptions() options[draft] {
	all := options[draft]{
		// The stock plugin lets a later ttl win.
		"ttl": {usage: "TTL", minArgs: 1, maxArgs: 1, repeats: true, apply: func(d *draft, l *line) (err error) {
			d.TTL, err = parseTTL(l.args[0])
			return err
		}},
		"negative_ttl": {usage: "TTL", minArgs: 1, maxArgs: 1, apply: func(d *draft, l *line) (err error) {
			d.NegativeTTL, err = parseTTL(l.args[0])
			d.negativeTTLSet = true
			return err
		}},
		"max_addresses": {usage: "N", minArgs: 1, maxArgs: 1, apply: func(d *draft, l *line) (err error) {
			d.MaxAddresses, err = parseCount(l.args[0], math.MaxUint16)
			return err
		}},
		"startup_timeout": {usage: "DURATION", minArgs: 1, maxArgs: 1, apply: func(d *draft, l *line) (err error) {
			d.StartupTimeout, err = parseAtLeast(l.args[0], 0)
			return err
		}},
		"state":     {usage: "FILE", minArgs: 1, maxArgs: 1, apply: (*draft).setStateFile},
		"resolvers": {usage: "ADDRESS...", minArgs: 1, maxArgs: unlimited, repeats: true, apply: (*draft).addResolvers},
		"cluster":   {usage: "NAME { ... }", minArgs: 1, maxArgs: 1, repeats: true, block: true, apply: (*draft).addCluster},
		"locality": {usage: "NAME TIER...", minArgs: 2, maxArgs: unlimited, repeats: true, apply: func(d *draft, l *line) error {
			d.localities = append(d.localities, l)
			return nil
		}},
		"default_locality": {usage: "NAME", minArgs: 1, maxArgs: 1, apply: func(d *draft, l *line) error {
			d.defaultLocality = l
			return nil
		}},
		"secrets":     secretsOption,
		"peers":       peersOption,
		"status_page": statusPageOption,
		"publish":     publishOption,
		"local_node":  localNodeOption,
		"capture":     captureOption,
		"short_names": shortNamesOption,
		"virtual":     {usage: "[CIDR]", maxArgs: 1, apply: (*draft).setVirtual},
	}
	maps.Copy(all, nameOptions)
	for name, o := range clusterOptions {
		all[name] = option[draft]{usage: o.usage, minArgs: o.minArgs, maxArgs: o.maxArgs, repeats: o.repeats,
			apply: func(d *draft, l *line) error { return o.apply(&d.home, l) }}
	}
	return all
}

func (d *draft) setStateFile(l *line) error {
	d.StateFile = d.home.path(l.args[0])
	if info, err := os.Stat(d.StateFile); l.args[0] == "" || err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("got %q, expected the path of a regular file", l.args[0])
	}
	if info, err := os.Stat(filepath.Dir(d.StateFile)); err != nil || !info.IsDir() {
		return fmt.Errorf("got %q, expected a file in a folder that exists", l.args[0])
	}
	return nil
}

func (d *draft) addResolvers(l *line) error {
	for _, arg := range l.args {
		resolver, err := parseResolver(arg)
		if err != nil {
			return err
		}
		d.Resolvers = append(d.Resolvers, resolver)
	}
	return nil
}
