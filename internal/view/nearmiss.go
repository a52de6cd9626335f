package view

import (
	"fmt"
	"iter"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// maxHints is for each kind of near miss.
const maxHints = 5

// NearMisses says what a name that has no registration at all may have been meant to be.
// It looks up each possible slip of the hand, so its cost does not depend on what is registered.
// With confined, it says nothing of other namespaces.
func (v *View) NearMisses(selector names.Selector, confined bool) (hints []string) {
	add := func(format string, candidates iter.Seq[string], exists func(string) bool) {
		var found []string
		for candidate := range candidates {
			if exists(candidate) && !slices.Contains(found, candidate) {
				found = append(found, candidate)
				hints = append(hints, fmt.Sprintf(format, PlainText(candidate, 63)))
			}
			if len(found) == maxHints {
				return
			}
		}
	}
	if selector.Service != "" && !v.hasService(&selector, selector.Service) {
		if !confined {
			add(selector.Service+" exists in the namespace %s", v.namespacesOf(selector.Service), names.IsLabel)
		}
		add("a service with a close spelling exists: %s", slips(selector.Service), func(service string) bool { return v.hasService(&selector, service) })
	}
	leftOut := v.leftOutByOption(&selector)
	if leftOut != "" {
		hints = append(hints, leftOut)
	}
	if selector.Merged || v.hasNamespace(selector.Namespace) {
		return hints
	}
	if leftOut == "" && v.Home().Unusable == nil && v.Home().covers(&selector) {
		hints = append(hints, "no service is registered in the namespace "+selector.Namespace)
	}
	if confined {
		return hints
	}
	add("a namespace with a close spelling exists: %s", slips(selector.Namespace), v.hasNamespace)
	// As in Consul's primary.db.service, which here has db for a namespace.
	add("%s is a service, but was read as the namespace: spell that out after the label service", slices.Values([]string{selector.Namespace}), func(service string) bool {
		return v.hasService(&names.Selector{Namespace: string(names.AllNamespaces), Merged: true}, service)
	})
	return hints
}

// leftOutByOption says which option may keep a registration of the selector from us, or returns "".
func (v *View) leftOutByOption(selector *names.Selector) string {
	members := slices.Concat(v.route(selector.Where).Tiers...)
	selected, filtered := false, false
	for _, member := range members {
		selection := v.options.PerCluster[member.Cluster].Selection
		same := func(namespace string) bool { return names.Fold(namespace) == selector.Namespace }
		if selector.Merged || len(selection.Namespaces) == 0 || slices.ContainsFunc(selection.Namespaces, same) {
			selected, filtered = true, filtered || selection.Filter != ""
		}
	}
	switch {
	case filtered:
		return "the option filter may leave it out"
	case !selected && len(members) > 0:
		return "the option namespaces leaves out " + selector.Namespace
	}
	return ""
}

// hasService reports whether a service is in any of the selector's namespaces.
func (v *View) hasService(namespaces *names.Selector, service string) bool {
	selector := *namespaces
	selector.Service = service
	for i := range v.Clusters {
		for _, namespace := range v.Clusters[i].appendNamespaces(nil, &selector) {
			if v.Clusters[i].HasService(registry.Key{Namespace: namespace, Service: service}) {
				return true
			}
		}
	}
	return false
}

func (v *View) hasNamespace(namespace string) bool {
	for _, cluster := range v.Clusters {
		if namespace != "" && cluster.Has(names.Selector{Group: names.ByAlloc, Namespace: namespace}, catalog.Place{}) {
			return true
		}
	}
	return false
}

func (v *View) namespacesOf(service string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, cluster := range v.Clusters {
			for namespace := range cluster.NamespacesOf(service) {
				if !yield(namespace) {
					return
				}
			}
		}
	}
}

// slips returns the labels that differ by one character that is missing, extra, wrong
// or swapped with the next. Those are under 5,000 for the longest label.
func slips(label string) iter.Seq[string] {
	const alphabet = "abcdefghijklmnopqrstuvwxyz0123456789-_"
	var all []string
	for i := range len(label) + 1 {
		before, rest := label[:i], label[i:]
		if len(rest) > 1 {
			all = append(all, before+rest[1:2]+rest[:1]+rest[2:])
		}
		if rest != "" {
			all = append(all, before+rest[1:])
		}
		for j := range len(alphabet) {
			all = append(all, before+alphabet[j:j+1]+rest, before+alphabet[j:j+1]+rest[min(len(rest), 1):])
		}
	}
	return slices.Values(slices.DeleteFunc(all, func(slip string) bool { return slip == label || !names.IsLabel(slip) }))
}
