package registry

import (
	"iter"
	"strings"
)

// TagOptions yields the name and value of each tag of the form "dns.NAME=VALUE", in
// order. The name keeps its prefix and is in lower case. Neither has space around it.
func (r *Registration) TagOptions() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for _, tag := range r.Tags {
			name, value, found := strings.Cut(tag, "=")
			if !found {
				continue
			}
			name = strings.ToLower(strings.TrimSpace(name))
			if strings.HasPrefix(name, "dns.") && !yield(name, strings.TrimSpace(value)) {
				return
			}
		}
	}
}
