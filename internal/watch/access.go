package watch

import (
	"context"
	"fmt"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const defaultNamespace = "default"

// access is what the token may read. Nomad leaves what a token cannot read out of
// a list of namespace=* without a word, so this has to be found out by asking.
// Its slices and maps are never modified.
type access struct {
	// known is unset only in the zero value.
	known bool
	// partialACL is set if the token lacks read-job in some namespaces, and wildcardDenied if in all.
	partialACL, wildcardDenied bool
	// visible namespaces show in namespace=*, named ones must be listed by name,
	// and denied ones cannot be read. Only those in doubt are sorted into the three.
	visible, named, denied []string

	// exceptions are the rules that take read-job away where "*" gives it. They are
	// not known if rulesHidden is set.
	exceptions           []nomadapi.Rule
	rulesHidden, aclsOff bool

	// listedAt is the index at which the namespaces were last listed.
	listedAt uint64
	owners   owners
}

func (a *access) refuses(namespace string) bool { return slices.Contains(a.denied, namespace) }

// changesUnseen reports whether the token's permissions could change with no list showing it.
func (a *access) changesUnseen() bool { return !a.wildcardDenied || len(a.denied) > 0 }

func (a *access) readable() []string { return union(a.visible, a.named) }

func (a *access) anyReadable() string {
	return append(a.readable(), defaultNamespace)[0]
}

// explains reports whether a list of namespace=* is one that this access could give.
func (a *access) explains(wildcardDenied bool, shown []string) bool {
	return wildcardDenied == a.wildcardDenied && !slices.ContainsFunc(shown, func(namespace string) bool {
		return a.refuses(namespace) || slices.Contains(a.named, namespace) || a.partialACL && !slices.Contains(a.visible, namespace)
	})
}

// showsSame reports whether both would get the same list of namespace=*.
func (a *access) showsSame(other *access) bool {
	return a.known == other.known && a.wildcardDenied == other.wildcardDenied && a.partialACL == other.partialACL &&
		slices.Equal(a.denied, other.denied) && slices.Equal(a.named, other.named) &&
		(!a.partialACL || slices.Equal(union(a.visible), union(other.visible)))
}

func (a *access) scope(selection registry.Selection) registry.Scope {
	if a.partialACL && len(selection.Namespaces) == 0 {
		return registry.Scope{Partial: true, Readable: a.readable(), Denied: a.denied}
	}
	return registry.Scope{Denied: a.denied}
}

// probeAccess finds out the token's access, given what a list of namespace=* showed.
func (s lister) probeAccess(ctx context.Context, wildcardDenied bool, shown []string) (access, error) {
	found := access{known: true, wildcardDenied: wildcardDenied, partialACL: wildcardDenied, visible: slices.Clone(shown)}
	if !wildcardDenied {
		if err := s.probeWildcard(ctx, &found); err != nil {
			return found, err
		}
	}
	candidates, err := s.candidates(ctx, found)
	if err != nil {
		return found, err
	}
	var refusal error
	for _, namespace := range candidates {
		if slices.Contains(shown, namespace) {
			continue
		}
		if err := s.classify(ctx, &found, namespace); nomadapi.FaultOf(err) == nomadapi.Denied {
			found.denied, refusal = append(found.denied, namespace), err
		} else if err != nil {
			return found, err
		}
	}
	if refusal != nil && found.partialACL && !slices.ContainsFunc(found.readable(), s.Includes) {
		return found, fmt.Errorf("cannot read the namespaces %q: %w", found.denied, refusal)
	}
	return found, nil
}

// candidates returns the namespaces whose absence from a list has to be explained.
func (s lister) candidates(ctx context.Context, found access) ([]string, error) {
	if len(s.Namespaces) > 0 {
		return union(s.Namespaces), nil
	}
	suspected := union(s.held, s.previous.named, found.exceptedNamespaces())
	if !found.partialACL && !found.rulesHidden {
		return union(suspected, s.previous.denied), nil
	}
	guessed := union(suspected, []string{defaultNamespace, s.TaskNamespace})
	if !found.partialACL {
		guessed = union(guessed, s.previous.denied)
	}
	if found.wildcardDenied {
		return guessed, nil
	}
	known, err := s.knownNamespaces(ctx)
	return union(guessed, known), err
}

// knownNamespaces returns those that Nomad will name to this token, oldest first.
func (s lister) knownNamespaces(ctx context.Context) ([]string, error) {
	known, err := s.client.Namespaces(ctx, s.read)
	if nomadapi.FaultOf(err) == nomadapi.Denied {
		return nil, nil
	}
	return known, err
}

// classify adds a namespace to the visible or the named ones, or fails.
func (s lister) classify(ctx context.Context, found *access, namespace string) error {
	if !found.wildcardDenied {
		visible, err := s.client.HasReadJob(ctx, namespace, s.read)
		if visible {
			found.visible = append(found.visible, namespace)
		}
		if visible || err != nil {
			return err
		}
	}
	_, _, err := s.client.List(ctx, namespace, s.Selection, s.read)
	if err == nil {
		found.named = append(found.named, namespace)
	}
	return err
}
