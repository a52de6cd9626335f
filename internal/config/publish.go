package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

const (
	defaultPublishTTL = 30
	defaultHeartbeat  = time.Minute
	defaultExpire     = 10 * time.Minute
	longestHeartbeat  = time.Hour
	// longestPublishZone leaves room for the names that publishing makes.
	longestPublishZone = 170
)

// Publish is one publish block.
type Publish struct {
	publish.Settings
	// Primary is host:port.
	Primary string
	// KeyFile is not opened here: a key that comes late must not keep DNS from starting.
	KeyFile string
}

var publishOption = option[draft]{
	usage: "ZONE { ... }", minArgs: 1, maxArgs: 1, repeats: true, block: true, apply: (*draft).addPublish,
}

var publishOptions = options[Publish]{
	"owner": {usage: "NAME", minArgs: 1, maxArgs: 1, apply: func(p *Publish, l *line) (err error) {
		p.Owner, err = parseLabel(l.args[0])
		return err
	}},
	"rfc2136": {usage: "HOST:PORT", minArgs: 1, maxArgs: 1, apply: func(p *Publish, l *line) (err error) {
		p.Primary, err = parsePrimary(l.args[0])
		return err
	}},
	"key": {usage: "FILE", minArgs: 1, maxArgs: 1, apply: func(p *Publish, l *line) error {
		p.KeyFile = l.args[0]
		// The path is in every message about the key, so it must not be a pasted secret.
		if strings.HasSuffix(p.KeyFile, "=") || strings.Contains(p.KeyFile, "hmac-") && strings.Contains(p.KeyFile, ":") {
			return errors.New("got what looks like a secret, expected the path of a file that tsig-keygen wrote")
		}
		return nil
	}},
	"allow": {usage: "NAMESPACE PATTERN...", minArgs: 2, maxArgs: unlimited, repeats: true, apply: (*Publish).addRules},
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
}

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
	p.KeyFile = d.home.path(p.KeyFile)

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
	switch {
	case p.Owner == "":
		return errors.New(`the block has no "owner NAME": expected a name that no other cluster has`)
	case p.Primary == "":
		return errors.New(`the block has no "rfc2136 HOST:PORT": expected the zone's primary`)
	case p.KeyFile == "":
		return errors.New(`the block has no "key FILE": expected a file that tsig-keygen wrote`)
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

func parsePrimary(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = text, "53"
	}
	_, ipErr := netip.ParseAddr(host)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if portErr != nil || number == 0 || ipErr != nil && !names.IsDomain(strings.TrimSuffix(host, ".")) {
		return "", fmt.Errorf("got %q, expected a host with an optional port, such as 192.0.2.1:53", text)
	}
	return net.JoinHostPort(host, port), nil
}
