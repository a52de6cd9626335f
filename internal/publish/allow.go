package publish

import (
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// AnyNamespace stands for every namespace in a Rule.
const AnyNamespace = "*"

// Apex is the only pattern that matches the zone's own name.
const Apex = "@"

// Rule lets a namespace publish the names that match a pattern. Both are in lower
// case. The pattern is relative to the zone, and its "*" matches any text, dots too.
type Rule struct {
	Namespace, Pattern string
}

// ParsePattern checks the pattern of a Rule, or of Settings.Adopt.
func ParsePattern(text, origin string) (string, error) {
	pattern := names.Fold(text)
	if strings.HasSuffix("."+strings.TrimSuffix(pattern, ".")+".", "."+origin) {
		return "", fmt.Errorf("got %q, expected a name without the zone, such as www, *.shop or @", text)
	}
	if pattern != Apex && !names.IsDomain(strings.ReplaceAll(pattern, "*", "x")) {
		return "", fmt.Errorf("got %q, expected a name relative to the zone, such as www, *.shop or @", text)
	}
	return pattern, nil
}

func (s *Settings) matches(pattern, name string) bool {
	if name == s.Zone {
		return pattern == Apex
	}
	matches, _ := path.Match(pattern, strings.TrimSuffix(name, "."+s.Zone)) // ParsePattern has checked it.
	return matches
}

func (s *Settings) allows(namespace, name string) bool {
	return slices.ContainsFunc(s.Allow, func(rule Rule) bool {
		return (rule.Namespace == AnyNamespace || rule.Namespace == namespace) && s.matches(rule.Pattern, name)
	})
}

func (s *Settings) adopts(name string) bool {
	return slices.ContainsFunc(s.Adopt, func(pattern string) bool { return s.matches(pattern, name) })
}

func (s *Settings) excludes(address netip.Addr) bool {
	return slices.ContainsFunc(s.Exclude, func(network netip.Prefix) bool { return network.Contains(address) })
}
