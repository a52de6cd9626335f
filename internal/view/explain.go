package view

import (
	"fmt"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// Describe says how a name is read.
func Describe(name *names.Name) string {
	var fields []string
	group := map[names.Group]string{names.ByJob: "job", names.ByAlloc: "alloc", names.ByNode: "node"}[name.Group]
	for _, field := range [][2]string{
		{"service", name.Service}, {group, name.ID}, {"namespace", name.Namespace}, {"tag", name.Tag}, {"where", name.Where},
	} {
		if field[1] != "" {
			fields = append(fields, field[0]+"="+PlainText(field[1], 255))
		}
	}
	if name.SRVOnly {
		fields = append(fields, "(SRV only)")
	}
	selector := strings.Join(fields, " ")
	return map[names.Kind]string{
		names.Nothing: "no known form", names.Apex: "the zone's apex", names.NameServer: "the name server",
		names.Instances: selector, names.Node: selector, names.Virtual: "the virtual address of " + selector,
		names.Endpoint: "the address and port " + name.Endpoint.String(), names.HexAddress: "the address " + name.Endpoint.Addr().String(),
		names.Pointer: "a reverse name", names.Status: "the status", names.Why: "an explanation",
	}[name.Kind]
}

// ExplainNodes returns a line for each of the first nodes that have a name or an ID.
func (v *View) ExplainNodes(name string, most int) (lines []string) {
	for i, cluster := range v.Clusters {
		for node := range cluster.NodesNamed(name, catalog.Place{}) {
			if len(lines) == most {
				return lines
			}
			source := node.Source()
			lines = append(lines, fmt.Sprintf("address=%s name=%s node=%s datacenter=%s cluster=%s", PlainText(source.Address, 80),
				PlainText(source.Name, 255), PlainText(source.ID, 40), PlainText(source.Datacenter, 64), v.options.PerCluster[i].Name))
		}
	}
	return lines
}

// PlainText cuts text from a job or from Nomad to printable ASCII that needs no escapes in a record.
func PlainText(text string, limit int) string {
	text = strings.Map(func(r rune) rune {
		switch {
		case r == '"':
			return '\''
		case r < ' ' || r > '~' || r == '\\':
			return '?'
		}
		return r
	}, text)
	return text[:min(len(text), limit)]
}
