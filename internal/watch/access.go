package watch

import (
	"context"
	"fmt"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const defaultNamespace = "default"

// access is how far the token reaches. Nomad leaves what a token cannot read out of
// a list of namespace=* without a word, so this has to be found out by asking.
// Its slices and maps are never modified.
type access struct {
	// known is unset only in the zero value.
	known bool
	// narrow is set if the token lacks read-job in some namespaces, and blind if in all.
	narrow, blind bool
	// visible namespaces show in namespace=*, named ones must be listed by name,
	// and denied ones cannot be read. Only those in doubt are sorted into the three.
	visible, named, denied []string

	// listedAt is the index at which the namespaces were last listed.
	listedAt uint64
	owners   owners
}

func (a *access) refuses(namespace string) bool { return slices.Contains(a.denied, namespace) }

// changesUnseen reports whether the token's reach could change with no list showing it.
func (a *access) changesUnseen() bool { return !a.blind || len(a.denied) > 0 }

func (a *access) readable() []string { return union(a.visible, a.named) }

func (a *access) anyReadable() string {
	return append(a.readable(), defaultNamespace)[0]
}

// explains reports whether a list of namespace=* is one that this access could give.
func (a *access) explains(blind bool, shown []string) bool {
	return blind == a.blind && !slices.ContainsFunc(shown, func(namespace string) bool {
		return a.refuses(namespace) || a.narrow && !slices.Contains(a.visible, namespace)
	})
}

// showsSame reports whether both would get the same list of namespace=*.
func (a *access) showsSame(other *access) bool {
	return a.known == other.known && a.blind == other.blind && a.narrow == other.narrow &&
		(!a.narrow || slices.Equal(union(a.visible), union(other.visible)))
}

func (a *access) scope(selection registry.Selection) registry.Scope {
	if a.narrow && len(selection.Namespaces) == 0 {
		return registry.Scope{Partial: true, Readable: a.readable(), Denied: a.denied}
	}
	return registry.Scope{Denied: a.denied}
}

// examine finds out the token's access, given what a list of namespace=* showed.
func (s survey) examine(ctx context.Context, blind bool, shown []string) (access, error) {
	found := access{known: true, blind: blind, narrow: blind, visible: slices.Clone(shown)}
	if !blind {
		everywhere, err := s.client.HasReadJob(ctx, nomadapi.ProbeName, s.read)
		if err != nil {
			return found, err
		}
		found.narrow = !everywhere
	}
	doubtful, err := s.doubtful(ctx, found)
	if err != nil {
		return found, err
	}
	var refusal error
	for _, namespace := range doubtful {
		if slices.Contains(shown, namespace) {
			continue
		}
		if err := s.classify(ctx, &found, namespace); nomadapi.FaultOf(err) == nomadapi.Denied {
			found.denied, refusal = append(found.denied, namespace), err
		} else if err != nil {
			return found, err
		}
	}
	if refusal != nil && found.narrow && !slices.ContainsFunc(found.readable(), s.Includes) {
		return found, fmt.Errorf("cannot read the namespaces %q: %w", found.denied, refusal)
	}
	return found, nil
}

// doubtful returns the namespaces whose absence from a list has to be explained.
func (s survey) doubtful(ctx context.Context, found access) ([]string, error) {
	if len(s.Namespaces) > 0 {
		return union(s.Namespaces), nil
	}
	if !found.narrow {
		return union(s.held, s.previous.denied), nil
	}
	var known []string
	if !found.blind {
		var err error
		if known, err = s.knownNamespaces(ctx); err != nil {
			return nil, err
		}
	}
	return union(s.held, s.previous.named, known, []string{defaultNamespace, s.TaskNamespace}), nil
}

// knownNamespaces returns those that Nomad will name to this token, oldest first.
func (s survey) knownNamespaces(ctx context.Context) ([]string, error) {
	known, err := s.client.Namespaces(ctx, s.read)
	if nomadapi.FaultOf(err) == nomadapi.Denied {
		return nil, nil
	}
	return known, err
}

// classify adds a namespace to the visible or the named ones, or fails.
func (s survey) classify(ctx context.Context, found *access, namespace string) error {
	if !found.blind {
		visible, err := s.client.HasReadJob(ctx, namespace, s.read)
		if visible {
			found.visible = append(found.visible, namespace)
		}
		if visible || err != nil {
			return err
		}
	}
	_, _, err := s.client.List(ctx, namespace, s.read)
	if err == nil {
		found.named = append(found.named, namespace)
	}
	return err
}
