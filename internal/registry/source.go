package registry

import (
	"context"
	"slices"
)

// Source keeps a cluster's record set current.
type Source interface {
	// Run calls onUpdate, from one goroutine at a time, until ctx ends.
	Run(ctx context.Context, onUpdate func(Update))
}

// Update is the services that changed, and the status that holds with them.
type Update struct {
	Services []Service
	// Nodes are those that changed.
	Nodes  []Node
	Status Status
}

// Selection says which registrations to watch.
type Selection struct {
	// Namespaces is empty for all.
	Namespaces []string
	Filter     string
	// TaskNamespace is the namespace of the task that we run in, if any. It is
	// watched by name if the token cannot discover it.
	TaskNamespace string
	// Nodes asks for the nodes too.
	Nodes bool
}

// Includes reports whether the namespace is selected.
func (s Selection) Includes(namespace string) bool {
	return len(s.Namespaces) == 0 || slices.Contains(s.Namespaces, namespace)
}
