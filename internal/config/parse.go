package config

import (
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
)

const (
	defaultTTL            = 5
	defaultStartupTimeout = 5 * time.Second
)

// stanza is a Config while its lines are read. What depends on other lines waits for finish.
type stanza struct {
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
	s := &stanza{
		Config: Config{DefaultNamespace: "default", TTL: defaultTTL, StartupTimeout: defaultStartupTimeout},
		home:   clusterDraft{Cluster: Cluster{Name: Home}, root: dnsserver.GetConfig(c).Root},
	}
	if err := stanzaOptions().read(s, head.block); err != nil {
		return nil, err
	}
	if !s.negativeTTLSet {
		s.NegativeTTL = min(defaultTTL, s.TTL)
	}
	if err := s.finishClusters(); err != nil {
		return nil, head.errorf("%w", err)
	}
	if err := s.finishZones(head.args, c.ServerBlockKeys); err != nil {
		return nil, head.errorf("%w", err)
	}
	s.finishLocalNode()
	if err := s.checkVirtual(); err != nil {
		return nil, head.errorf("%w", err)
	}
	if err := s.finishLocalities(); err != nil {
		return nil, err
	}
	return &s.Config, nil
}

func stanzaOptions() options[stanza] {
	all := options[stanza]{
		// The stock plugin lets a later ttl win.
		"ttl": {usage: "TTL", minArgs: 1, maxArgs: 1, repeats: true, apply: func(s *stanza, l *line) (err error) {
			s.TTL, err = parseTTL(l.args[0])
			return err
		}},
		"negative_ttl": {usage: "TTL", minArgs: 1, maxArgs: 1, apply: func(s *stanza, l *line) (err error) {
			s.NegativeTTL, err = parseTTL(l.args[0])
			s.negativeTTLSet = true
			return err
		}},
		"max_addresses": {usage: "N", minArgs: 1, maxArgs: 1, apply: func(s *stanza, l *line) (err error) {
			s.MaxAddresses, err = parseCount(l.args[0], math.MaxUint16)
			return err
		}},
		"startup_timeout": {usage: "DURATION", minArgs: 1, maxArgs: 1, apply: func(s *stanza, l *line) (err error) {
			s.StartupTimeout, err = parseAtLeast(l.args[0], 0)
			return err
		}},
		"state":     {usage: "FILE", minArgs: 1, maxArgs: 1, apply: (*stanza).setStateFile},
		"resolvers": {usage: "ADDRESS...", minArgs: 1, maxArgs: unlimited, repeats: true, apply: (*stanza).addResolvers},
		"cluster":   {usage: "NAME { ... }", minArgs: 1, maxArgs: 1, repeats: true, block: true, apply: (*stanza).addCluster},
		"locality": {usage: "NAME TIER...", minArgs: 2, maxArgs: unlimited, repeats: true, apply: func(s *stanza, l *line) error {
			s.localities = append(s.localities, l)
			return nil
		}},
		"default_locality": {usage: "NAME", minArgs: 1, maxArgs: 1, apply: func(s *stanza, l *line) error {
			s.defaultLocality = l
			return nil
		}},
		"peers":      peersOption,
		"publish":    publishOption,
		"local_node": localNodeOption,
		"virtual":    {usage: "[CIDR]", maxArgs: 1, apply: (*stanza).setVirtual},
	}
	maps.Copy(all, nameOptions)
	for name, o := range clusterOptions {
		all[name] = option[stanza]{usage: o.usage, minArgs: o.minArgs, maxArgs: o.maxArgs, repeats: o.repeats,
			apply: func(s *stanza, l *line) error { return o.apply(&s.home, l) }}
	}
	return all
}

func (s *stanza) setStateFile(l *line) error {
	s.StateFile = s.home.path(l.args[0])
	if info, err := os.Stat(s.StateFile); l.args[0] == "" || err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("got %q, expected the path of a regular file", l.args[0])
	}
	if info, err := os.Stat(filepath.Dir(s.StateFile)); err != nil || !info.IsDir() {
		return fmt.Errorf("got %q, expected a file in a folder that exists", l.args[0])
	}
	return nil
}

func (s *stanza) addResolvers(l *line) error {
	for _, arg := range l.args {
		resolver, err := parseResolver(arg)
		if err != nil {
			return err
		}
		s.Resolvers = append(s.Resolvers, resolver)
	}
	return nil
}
