package watch

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
)

// probeWildcard finds the exceptions to a token's rule for "*". A rule for one
// namespace, or a longer pattern, replaces that rule where it matches. Nomad then
// leaves those namespaces out of every list, so only the policies can name them.
func (s lister) probeWildcard(ctx context.Context, found *access) error {
	everywhere, err := s.client.HasReadJob(ctx, nomadapi.ProbeName, s.read)
	found.partialACL = !everywhere
	if err != nil || !everywhere || len(s.Namespaces) > 0 {
		return err // Selected namespaces are probed one by one.
	}
	if s.previous.aclsOff && !s.recovering {
		found.aclsOff = true // Turning them on takes a restart, and each question leaves an error in the agent's log.
		return nil
	}
	rules, err := s.client.Rules(ctx, s.read)
	switch {
	case errors.Is(err, nomadapi.ErrNoACLs):
		found.aclsOff = true
		return nil
	case errors.Is(err, nomadapi.ErrRulesHidden):
		found.rulesHidden, rules = true, s.previous.exceptions
		found.partialACL, err = s.streamShowsException(ctx, found.anyReadable())
	default:
		// The probe's name may have matched a pattern such as "core*".
		found.partialACL = !slices.ContainsFunc(rules, func(rule nomadapi.Rule) bool {
			return rule.ReadJob && strings.Trim(rule.Namespace, "*") == ""
		})
	}
	if err != nil {
		return err
	}
	for _, rule := range rules {
		if rule.ReadJob {
			continue
		}
		// Another policy may add read-job to the rule, so Nomad is asked for the outcome.
		example := strings.ReplaceAll(rule.Namespace, "*", "0-"+nomadapi.ProbeName)
		readable, err := s.client.HasReadJob(ctx, example, s.read)
		if err != nil {
			return err
		}
		if !readable {
			found.exceptions = append(found.exceptions, rule)
			found.partialACL = found.partialACL || isPattern(rule)
		}
	}
	return nil
}

// streamShowsException reports whether some namespace is unreadable, though not which.
// Nomad accepts a stream of all namespaces only if the token reads every one.
func (s lister) streamShowsException(ctx context.Context, readable string) (bool, error) {
	all, err := s.client.AcceptsStream(ctx, nomadapi.AllNamespaces)
	if all || err != nil {
		return false, err
	}
	return s.client.AcceptsStream(ctx, readable) // If not, the refusal had another reason.
}

func isPattern(rule nomadapi.Rule) bool { return strings.Contains(rule.Namespace, "*") }

// exceptedNamespaces returns those that an exception names in full.
func (a *access) exceptedNamespaces() []string {
	var namespaces []string
	for _, rule := range a.exceptions {
		if !isPattern(rule) {
			namespaces = append(namespaces, rule.Namespace)
		}
	}
	return namespaces
}
