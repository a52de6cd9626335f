package view

import (
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// The outcomes of a Verdict.
const (
	Served   = "served"
	Withheld = "withheld"
	Skipped  = "skipped"
	LeftOut  = "left out"
)

// Verdict says whether a name gives an instance, and why not.
type Verdict struct {
	Cluster int
	// Key is in lower case.
	Key      registry.Key
	Instance *catalog.Instance
	Outcome  string
	// Reason may end with text from a job.
	Reason string
	// Share is its part of the weight of the instances with the best priority.
	Share float64
}

// Window picks some of a name's verdicts.
type Window struct {
	// Cluster is the name of the only one to list, or empty for all.
	Cluster     string
	Skip, Limit int
}

// Verdicts is a window on the instances behind a name.
type Verdicts struct {
	List []Verdict
	// Total counts those outside the window too, and Targets the distinct ones that the name gives.
	Total, Targets int
}

// Verdicts lists the instances of the selector's service, job or allocation, so also those
// which its tag or place leaves out. Those in trouble come first, since the window may hide the rest.
func (v *View) Verdicts(selector names.Selector, window Window) Verdicts {
	untagged := selector
	untagged.Tag, untagged.Prefix = "", ""
	shares := v.shares(selector)
	all := Verdicts{Targets: len(shares)}
	for _, healthy := range []bool{false, true} {
		for i := range v.Clusters {
			if window.Cluster != "" && window.Cluster != v.options.PerCluster[i].Name {
				continue
			}
			for _, narrowed := range v.Clusters[i].narrow(&untagged) {
				for key, instance := range v.Clusters[i].Instances(narrowed) {
					if instance.Healthy() != healthy {
						continue
					}
					if all.Total++; all.Total > window.Skip && len(all.List) < window.Limit {
						all.List = append(all.List, v.judge(&selector, Verdict{Cluster: i, Key: key, Instance: instance}, shares))
					}
				}
			}
		}
	}
	return all
}

// target tells the members of a set apart.
type target struct {
	name string
	port uint16
}

// shares has an entry for each target that the selector picks.
func (v *View) shares(selector names.Selector) map[target]float64 {
	result := Result{Name: names.Name{Selector: selector}}
	if v.findInstances(&result); result.Set == nil {
		return nil
	}
	members, sum := result.Set.Members, 0.0
	for member := range members.All {
		if member.Priority == members.At(0).Priority {
			sum += float64(member.Weight)
		}
	}
	shares := make(map[target]float64, members.Len())
	for member := range members.All {
		shares[target{member.Target, member.Port}] = 0
		if member.Priority == members.At(0).Priority {
			shares[target{member.Target, member.Port}] = float64(member.Weight) / sum
		}
	}
	return shares
}

func (v *View) judge(selector *names.Selector, verdict Verdict, shares map[target]float64) Verdict {
	instance, cluster, route := verdict.Instance, &v.Clusters[verdict.Cluster], v.route(selector.Where)
	placed := slices.ContainsFunc(slices.Concat(route.Tiers...), func(member Member) bool {
		return member.Cluster == verdict.Cluster && route.place(member).Holds(instance)
	})
	share, isChosen := shares[target{instance.Target, instance.Port}]
	isWithheld := instance.State == catalog.Withheld && selector.Group != names.ByAlloc && (!instance.Doubted || !isChosen)
	verdict.Outcome = LeftOut
	switch {
	case instance.State == catalog.Skipped:
		verdict.Outcome, verdict.Reason = Skipped, instance.Reason
	case instance.Unreachable, isWithheld:
		verdict.Outcome, verdict.Reason = Withheld, instance.Reason
	case selector.Tag != "" && !slices.Contains(instance.Tags(), selector.Tag):
		verdict.Reason = "it lacks the tag"
	case selector.Prefix != "" && !instance.HasPrefix(selector.Prefix) && !isChosen:
		verdict.Reason = "others are tagged for the prefix"
	case !placed:
		verdict.Reason = "it is elsewhere"
	case cluster.Unusable != nil:
		verdict.Reason = cluster.Unusable.Text
	case !isChosen:
		verdict.Reason = "its tier is not the one chosen"
	default:
		verdict.Outcome, verdict.Reason, verdict.Share = Served, hostProblem(instance.Host), share
	}
	return verdict
}

func hostProblem(host *catalog.Host) string {
	switch {
	case host == nil || host.Internal:
		return ""
	case host.State != hostnames.Resolved:
		return "its hostname has not resolved yet"
	case len(host.Addrs) == 0:
		return "its hostname has no address"
	}
	return ""
}
