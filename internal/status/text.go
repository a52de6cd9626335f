package status

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// How many bytes of a name, and of a reason, are shown.
const (
	longestName   = 128
	longestReason = 400
)

// printable cuts text from a job or from Nomad, and takes out what could steer a
// terminal or reverse the words around it.
func printable(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "…"
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return utf8.RuneError
		}
		return r
	}, text)
}

// nodeName returns "" for a node that is down, and for any without the option node_names.
func nodeName(cluster *catalog.Snapshot, id string) string {
	id = names.Fold(id)
	for node := range cluster.NodesNamed(id, catalog.Place{Node: id}) {
		return printable(node.Source().Name, longestName)
	}
	return ""
}

// withNodeName puts a node's name in place of its ID in one of health's reasons.
func withNodeName(cluster *catalog.Snapshot, reason, id string) string {
	if name := nodeName(cluster, id); id != "" && name != "" {
		reason = strings.Replace(reason, "node "+id, "node "+name, 1)
	}
	return printable(reason, longestReason)
}

// Plural writes a count with its noun.
func Plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// Age says roughly how long ago something was.
func Age(since time.Time) string {
	switch age := max(time.Since(since), 0); {
	case age < 2*time.Minute:
		return fmt.Sprintf("%d s", age/time.Second)
	case age < 2*time.Hour:
		return fmt.Sprintf("%d min", age/time.Minute)
	case age < 48*time.Hour:
		return fmt.Sprintf("%d h", age/time.Hour)
	default:
		return Plural(int(age.Hours()/24), "day")
	}
}
