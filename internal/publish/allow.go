package publish

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// AnyNamespace stands for every namespace in a Rule.
const AnyNamespace = "*"

// Rule lets a namespace publish the names that match a pattern. Both are in lower
// case. The pattern is relative to the zone, and its "*" matches any text, dots too.
type Rule struct {
	Namespace, Pattern string
}

// ParsePattern checks the pattern of a Rule.
func ParsePattern(text, origin string) (string, error) {
	pattern := names.Fold(text)
	if strings.HasSuffix("."+strings.TrimSuffix(pattern, ".")+".", "."+origin) {
		return "", fmt.Errorf("got %q, expected a name without the zone, such as www or *.shop", text)
	}
	if !names.IsDomain(strings.ReplaceAll(pattern, "*", "x")) {
		return "", fmt.Errorf("got %q, expected a name relative to the zone, such as www or *.shop", text)
	}
	return pattern, nil
}

// allows reports whether the namespace may publish a name below the zone's apex.
func (s *Settings) allows(namespace, name string) bool {
	relative := strings.TrimSuffix(name, "."+s.Zone)
	return slices.ContainsFunc(s.Allow, func(rule Rule) bool {
		matches, _ := path.Match(rule.Pattern, relative) // ParsePattern has checked it.
		return matches && (rule.Namespace == AnyNamespace || rule.Namespace == namespace)
	})
}
