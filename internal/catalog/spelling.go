package catalog

import "github.com/corednsnomad/coredns-nomad/internal/registry"

// NamespaceAsSpelled returns the namespace of a lower-case key's service, in Nomad's letter case.
func (s *Snapshot) NamespaceAsSpelled(key registry.Key) (namespace string, found bool) {
	if service := s.service(key); service != nil {
		return service.sources()[0].Key.Namespace, true
	}
	return "", false
}
