package catalog

import (
	"cmp"
	"iter"
	"strings"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// newNamesakes returns a tree in which the services of one name are neighbours.
func newNamesakes() *btree.BTreeG[*registry.Key] {
	return newTree(func(a, b *registry.Key) int {
		return cmp.Or(strings.Compare(a.Service, b.Service), strings.Compare(a.Namespace, b.Namespace))
	})
}

// NamespacesOf returns the namespaces that have a service of a lower-case name, in order.
func (s *Snapshot) NamespacesOf(service string) iter.Seq[string] {
	return func(yield func(string) bool) {
		s.namesakes.Ascend(&registry.Key{Service: service}, func(key *registry.Key) bool {
			return key.Service == service && yield(key.Namespace)
		})
	}
}
