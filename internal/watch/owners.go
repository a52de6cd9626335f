package watch

import (
	"context"
	"maps"
	"slices"
	"strings"
)

// owners settles which of several namespaces that differ only in case is watched.
// They are different tenants, and readers who ignore case must not see them merged.
type owners struct {
	// byFolded is empty unless a namespace with a capital letter has services.
	byFolded map[string]string
	// among are the namespaces with services that the choice was made for.
	among []string
}

func (o owners) admits(namespace string) bool {
	folded := strings.ToLower(namespace)
	if owner, contested := o.byFolded[folded]; contested {
		return owner == namespace
	}
	// One with capitals waits for a list, which brings a choice.
	return namespace == folded
}

// chooseOwners prefers the lower-case namespace, else the oldest. A namespace
// without services counts too, or another tenant could take its names meanwhile.
func (s lister) chooseOwners(ctx context.Context, result *listing) (owners, error) {
	among := union(slices.Collect(maps.Keys(result.complete)), s.held)
	among = slices.DeleteFunc(among, func(namespace string) bool { return !s.Includes(namespace) })
	if !slices.ContainsFunc(among, hasCapital) {
		return owners{}, nil
	}
	if !result.probed && slices.Equal(among, s.previous.owners.among) {
		return s.previous.owners, nil
	}
	known, err := s.knownNamespaces(ctx)
	if err != nil {
		return owners{}, err
	}
	chosen := owners{byFolded: map[string]string{}, among: among}
	// Where Nomad does not tell the ages, the one that we already have is the older.
	for _, namespace := range slices.Concat(known, s.held, among) {
		folded := strings.ToLower(namespace)
		if _, taken := chosen.byFolded[folded]; s.Includes(namespace) && (!taken || namespace == folded) {
			chosen.byFolded[folded] = namespace
		}
	}
	return chosen, nil
}

func hasCapital(name string) bool { return name != strings.ToLower(name) }
