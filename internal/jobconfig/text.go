package jobconfig

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coredns/caddy/caddyfile"
)

// text is a Corefile that is being written.
type text struct {
	strings.Builder
	depth int
}

// verbatim writes what the operator gave, which may be several lines.
func (t *text) verbatim(lines ...string) {
	for _, line := range lines {
		t.WriteString(strings.Repeat("    ", t.depth) + line + "\n")
	}
}

func (t *text) linef(format string, args ...any) { t.verbatim(fmt.Sprintf(format, args...)) }

func (t *text) block(head string, body func()) {
	t.verbatim(head + " {")
	t.depth++
	body()
	t.depth--
	t.verbatim("}")
	if t.depth == 0 {
		t.WriteString("\n")
	}
}

func words(list []string) string { return strings.Join(list, " ") }

func textOf(tokens []caddyfile.Token) string {
	var all []string
	for _, token := range tokens {
		all = append(all, token.Text)
	}
	return words(all)
}

// distinct keeps the first of each.
func distinct[T comparable](list []T) (kept []T) {
	for _, item := range list {
		if !slices.Contains(kept, item) {
			kept = append(kept, item)
		}
	}
	return kept
}
