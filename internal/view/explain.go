package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// maxExplained keeps a _why answer within one TCP message.
const maxExplained = 100

// Why returns the lines of a _why answer. They show no tags or check output.
func (v *View) Why(zone *names.Zone, subject string) []string {
	var result Result
	v.Find(&result, zone, subject, true)
	outcome := "result=" + [...]string{Present: "NOERROR", Absent: "NXDOMAIN", Unknown: "SERVFAIL"}[result.Presence]
	switch {
	case result.Delegated && result.Presence == Unknown:
		outcome, result.Reason = "result depends on names that are answered elsewhere: "+PlainText(strings.Join(v.DelegatedAliases(result.Set), " "), 500), nil
	case result.Presence == Absent && v.options.Fall.Through(subject):
		outcome += " here, so the query falls through"
	case result.CNAME != "":
		outcome += " cname=" + result.CNAME
	case result.Presence == Present && result.Name.Kind == names.Nothing:
		outcome += " (no records, but names below it exist)"
	}
	if result.Reason != nil {
		outcome += " (" + result.Reason.Text + ")"
	}
	// Not the result above, which may be an ancestor's, or hold the instances of aliases.
	chosen := Result{Name: zone.Parse(subject)}
	lines := []string{"read as " + describe(&chosen.Name), outcome}
	switch chosen.Name.Kind {
	case names.Instances:
		v.findInstances(&chosen)
		instances := v.explainInstances(chosen.Name.Selector, chosen.Set)
		if len(instances) == 0 {
			return append(lines, v.nearMisses(&chosen.Name)...)
		}
		return append(lines, instances...)
	case names.Virtual:
		return append(lines, v.explainVirtual(&chosen)...)
	case names.Node:
		return append(lines, v.explainNodes(chosen.Name.ID)...)
	default:
		return lines
	}
}

func describe(name *names.Name) string {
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

func (v *View) explainNodes(name string) (lines []string) {
	for i, cluster := range v.Clusters {
		for node := range cluster.NodesNamed(name, catalog.Place{}) {
			if len(lines) == maxExplained {
				return lines
			}
			source := node.Source()
			lines = append(lines, fmt.Sprintf("address=%s name=%s node=%s datacenter=%s cluster=%s", PlainText(source.Address, 80),
				PlainText(source.Name, 255), PlainText(source.ID, 40), PlainText(source.Datacenter, 64), v.options.PerCluster[i].Name))
		}
	}
	return lines
}

// target tells the members of a set apart.
type target struct {
	name string
	port uint16
}

// explainInstances lists the instances of the service, job or allocation in every
// cluster, so that it also shows those which the tag or the place leaves out.
func (v *View) explainInstances(selector names.Selector, set *catalog.Set) []string {
	untagged, chosen := selector, map[target]bool{}
	untagged.Tag, untagged.Prefix = "", ""
	for i := 0; set != nil && i < len(set.Members); i++ {
		chosen[target{set.Members[i].Target, set.Members[i].Port}] = true
	}
	var lines []string
	total := 0
	for cluster := range v.Clusters {
		for _, narrowed := range v.Clusters[cluster].narrow(&untagged) {
			for key, instance := range v.Clusters[cluster].Instances(narrowed) {
				total++
				if total > maxExplained {
					continue
				}
				line := v.describeInstance(cluster, instance)
				if selector.Merged {
					line += " namespace=" + PlainText(key.Namespace, 64)
				}
				lines = append(lines, line+": "+PlainText(v.verdict(&selector, cluster, instance, chosen), 255))
			}
		}
	}
	if total > maxExplained {
		lines = append(lines, fmt.Sprintf("and %d more instances", total-maxExplained))
	}
	return lines
}

func (v *View) describeInstance(cluster int, instance *catalog.Instance) string {
	registration := instance.Registration
	return fmt.Sprintf("address=%s port=%d job=%s alloc=%s node=%s datacenter=%s cluster=%s",
		PlainText(registration.Address, 80), registration.Port, PlainText(registration.Job, 80), PlainText(registration.Alloc, 40),
		PlainText(registration.Node, 40), PlainText(registration.Datacenter, 64), v.options.PerCluster[cluster].Name)
}

func (v *View) verdict(selector *names.Selector, cluster int, instance *catalog.Instance, chosen map[target]bool) string {
	route := v.route(selector.Where)
	placed := slices.ContainsFunc(slices.Concat(route.Tiers...), func(member Member) bool {
		return member.Cluster == cluster && route.place(member).Holds(instance)
	})
	isChosen := chosen[target{instance.Target, instance.Port}]
	isWithheld := instance.State == catalog.Withheld && selector.Group != names.ByAlloc && (!instance.Doubted || !isChosen)
	switch {
	case instance.State == catalog.Skipped, instance.Unreachable, isWithheld:
		return instance.State.String() + ": " + instance.Reason
	case selector.Tag != "" && !slices.Contains(instance.Tags(), selector.Tag):
		return "left out: it lacks the tag"
	case selector.Prefix != "" && !instance.HasPrefix(selector.Prefix):
		return "left out: others are tagged for the prefix"
	case !placed:
		return "left out: it is elsewhere"
	case v.Clusters[cluster].Unusable != nil:
		return "left out: " + v.Clusters[cluster].Unusable.Text
	case !isChosen:
		return "left out: its tier is not the one chosen"
	case instance.Host != nil && !instance.Host.Internal && instance.Host.State != hostnames.Resolved:
		return "served, but its hostname has not resolved yet"
	case instance.Host != nil && !instance.Host.Internal && len(instance.Host.Addrs) == 0:
		return "served, but its hostname has no address"
	}
	return "served"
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
