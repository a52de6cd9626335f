package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/providers"
)

const (
	defaultPublishTTL = 30
	defaultHeartbeat  = time.Minute
	defaultExpire     = 10 * time.Minute
	// shortestLimitedHeartbeat is for a provider with a rate limit.
	shortestLimitedHeartbeat = 30 * time.Second
	longestHeartbeat         = time.Hour
	// longestPublishZone leaves room for the names that publishing makes.
	longestPublishZone = 170
)

// Publish is one publish block.
type Publish struct {
	publish.Settings
	Provider providers.Config
}

var publishOption = option[draft]{
	usage: "ZONE { ... }", minArgs: 1, maxArgs: 1, repeats: true, block: true, apply: (*draft).addPublish,
}

var publishOptions = withProviders(options[Publish]{
	"owner": {usage: "NAME", minArgs: 1, maxArgs: 1, apply: func(p *Publish, l *line) (err error) {
		p.Owner, err = parseLabel(l.args[0])
		return err
	}},
	"key": {usage: "FILE", minArgs: 1, maxArgs: 1, apply: func(p *Publish, l *line) error {
		// The path is in every message about the key, so it must not be a pasted secret.
		if looksSecret(l.args[0]) {
			return errors.New("got what looks like a secret, expected the path of a file that holds it")
		}
		p.Provider.KeyFile = l.args[0]
		return nil
	}},
	"allow": {usage: "NAMESPACE PATTERN...", minArgs: 2, maxArgs: unlimited, repeats: true, apply: (*Publish).addRules},
	"adopt": {usage: "PATTERN...", minArgs: 1, maxArgs: unlimited, repeats: true, apply: func(p *Publish, l *line) error {
		for _, arg := range l.args {
			pattern, err := publish.ParsePattern(arg, p.Zone)
			if err != nil {
				return err
			}
			p.Adopt = append(p.Adopt, pattern)
		}
		return nil
	}},
	"exclude": {usage: "CIDR...", minArgs: 1, maxArgs: unlimited, repeats: true, apply: func(p *Publish, l *line) error {
		return (*Networks)(&p.Exclude).Add(l.args)
	}},
	"ttl": {usage: "TTL", minArgs: 1, maxArgs: 1, apply: func(p *Publish, l *line) (err error) {
		p.TTL, err = parseTTL(l.args[0])
		return err
	}},
	"heartbeat": {usage: "DURATION", minArgs: 1, maxArgs: 1, apply: func(p *Publish, l *line) (err error) {
		p.Heartbeat, err = parseAtLeast(l.args[0], time.Second)
		if p.Heartbeat > longestHeartbeat {
			return fmt.Errorf("got %q, expected at most %s", l.args[0], longestHeartbeat)
		}
		return err
	}},
	"expire": {usage: "DURATION", minArgs: 1, maxArgs: 1, apply: func(p *Publish, l *line) (err error) {
		p.Expire, err = parseAtLeast(l.args[0], time.Second)
		return err
	}},
	"dry_run": {apply: func(p *Publish, _ *line) error {
		p.DryRun = true
		return nil
	}},
})

// looksSecret knows a TSIG secret, a key as dig takes it, and an API token.
func looksSecret(text string) bool {
	const shortestToken = 40
	isToken := len(text) >= shortestToken && !strings.ContainsAny(text, `/\.`) && text != strings.ToLower(text)
	return isToken || strings.HasSuffix(text, "=") || strings.Contains(text, "hmac-") && strings.Contains(text, ":")
}

func withProviders(all options[Publish]) options[Publish] {
	for keyword, kind := range providers.Kinds {
		all[keyword] = option[Publish]{usage: kind.Usage, minArgs: 1, maxArgs: 1, apply: func(p *Publish, l *line) (err error) {
			if p.Provider.Kind != "" {
				return fmt.Errorf("the block already has %s: expected one provider", p.Provider.Kind)
			}
			p.Provider.Kind = keyword
			p.Provider.Target, err = kind.Parse(l.args[0])
			return err
		}}
	}
	return all
}

// checkPublish keeps the number of servers that use up a rate limit from growing with the cluster.
func (d *draft) checkPublish() error {
	for _, p := range d.Publish {
		if p.limits().RequestsPerSecond > 0 && !d.Peers.IsSet() {
			return fmt.Errorf(`%s limits the rate of requests: expected "peers" too, so that only hubs make them`, p.Provider.Kind)
		}
	}
	return nil
}

func (p *Publish) limits() publish.Limits { return providers.Kinds[p.Provider.Kind].Limits }

func (d *draft) addPublish(l *line) error {
	zone := names.Fold(strings.TrimSuffix(l.args[0], "."))
	if !names.IsDomain(zone) || len(zone) > longestPublishZone {
		return fmt.Errorf("got %.80q, expected a zone of at most %d characters, such as example.com", l.args[0], longestPublishZone)
	}
	p := Publish{Settings: publish.Settings{Zone: zone + ".", TTL: defaultPublishTTL, Heartbeat: defaultHeartbeat, Expire: defaultExpire}}
	if err := publishOptions.read(&p, l.block); err != nil {
		return placedError{err}
	}
	if err := p.check(); err != nil {
		return err
	}
	p.TTL = max(p.TTL, p.limits().MinTTL)
	if p.Provider.KeyFile != "" {
		p.Provider.KeyFile = d.home.path(p.Provider.KeyFile)
	}

	if slices.ContainsFunc(d.Publish, func(other Publish) bool { return other.Zone == p.Zone }) {
		return fmt.Errorf("the zone %s already has a block: expected one", p.Zone)
	}
	for i := range d.Publish {
		other := &d.Publish[i]
		other.OtherZones, p.OtherZones = append(other.OtherZones, p.Zone), append(p.OtherZones, other.Zone)
	}
	d.Publish = append(d.Publish, p)
	return nil
}

func (p *Publish) check() error {
	var providerLines []string
	for _, keyword := range slices.Sorted(maps.Keys(providers.Kinds)) {
		providerLines = append(providerLines, strconv.Quote(keyword+" "+providers.Kinds[keyword].Usage))
	}
	kind := providers.Kinds[p.Provider.Kind]
	switch {
	case p.Owner == "":
		return errors.New(`the block has no "owner NAME": expected a name that no other cluster has`)
	case p.Provider.Kind == "":
		return fmt.Errorf("the block names no provider: expected %s", strings.Join(providerLines, " or "))
	case p.Provider.KeyFile == "" && kind.Key != "":
		return fmt.Errorf(`the block has no "key FILE": expected %s`, kind.Key)
	case kind.Limits.RequestsPerSecond > 0 && p.Heartbeat < shortestLimitedHeartbeat:
		return fmt.Errorf("heartbeat is %s, expected at least %s, since %s limits the rate of requests", p.Heartbeat, shortestLimitedHeartbeat, p.Provider.Kind)
	case len(p.Allow) == 0:
		return errors.New(`the block has no "allow NAMESPACE PATTERN...", so nothing could be published`)
	case p.Expire < publish.MinBeatsToExpire*p.Heartbeat:
		return fmt.Errorf("expire is %s, expected at least %d heartbeats (%s), so that another server has time to take over",
			p.Expire, publish.MinBeatsToExpire, publish.MinBeatsToExpire*p.Heartbeat)
	}
	return nil
}

func (p *Publish) addRules(l *line) error {
	namespace := names.Fold(l.args[0])
	if namespace != publish.AnyNamespace && !names.IsLabel(namespace) {
		return fmt.Errorf("got %q, expected a namespace or *", l.args[0])
	}
	for _, arg := range l.args[1:] {
		pattern, err := publish.ParsePattern(arg, p.Zone)
		if err != nil {
			return err
		}
		p.Allow = append(p.Allow, publish.Rule{Namespace: namespace, Pattern: pattern})
	}
	return nil
}
