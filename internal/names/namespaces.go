package names

import (
	"iter"
	"slices"
	"strings"
)

// AllNamespaces merges every namespace.
const AllNamespaces Namespaces = "*"

// Namespaces is one namespace, several with commas between, or AllNamespaces. It is
// text so that a Selector stays small and comparable.
type Namespaces string

// JoinNamespaces takes labels in lower case, or "*".
func JoinNamespaces(list ...string) Namespaces {
	if slices.Contains(list, string(AllNamespaces)) {
		return AllNamespaces
	}
	return Namespaces(strings.Join(slices.Compact(slices.Sorted(slices.Values(list))), ","))
}

// Each yields the namespaces, or for all of them "", which in a Selector picks any.
func (n Namespaces) Each() iter.Seq[string] {
	return strings.SplitSeq(strings.TrimPrefix(string(n), string(AllNamespaces)), ",")
}

// Includes reports whether a lower-case namespace is among them.
func (n Namespaces) Includes(namespace string) bool {
	for each := range n.Each() {
		if each == "" || each == namespace {
			return true
		}
	}
	return false
}

func (n Namespaces) selector() Selector {
	return Selector{Namespace: string(n), Merged: strings.ContainsAny(string(n), "*,")}
}

// In returns the selector for one of the namespaces that it merges.
func (s *Selector) In(namespace string) Selector {
	narrowed := *s
	narrowed.Namespace, narrowed.Merged = namespace, false
	return narrowed
}
