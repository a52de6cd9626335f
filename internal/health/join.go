package health

import (
	"maps"
	"regexp"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// attribution is the checks that belong to an instance or, where the results do
// not say which, to one of several.
type attribution struct {
	checks []registry.Check
	// among is the number of instances that they may belong to.
	among int
}

// reason returns why the checks withhold their instance, if they do. Checks that
// may be a neighbour's count only if none passes and there are enough to go round.
func (a attribution) reason() string {
	reason, bad := "", 0
	for _, c := range a.checks {
		if c.Status == statusSuccess {
			continue
		}
		bad++
		if c.Status != statusPending {
			reason = reasonFailing
		} else if reason == "" {
			reason = reasonPending
		}
	}
	if a.among > 1 && (bad < len(a.checks) || bad < a.among) {
		return ""
	}
	return reason
}

// source is all that a result says about the registration that it is for.
type source struct{ task, service string }

// join attributes an allocation's results to its instances. From the surest
// evidence to the weakest, a result goes to:
//
//  1. the service of that name in that task or group;
//  2. the group's service of that name, whose block may name a task;
//  3. the task's service that fits the name, in which Nomad leaves task-level
//     variables unexpanded.
//
// The weaker rules pass over an instance that has surer results.
func join(a *allocation, checks []registry.Check) map[*instance]attribution {
	if len(checks) == 0 {
		return nil
	}
	bySource := map[source][]registry.Check{}
	for _, c := range checks {
		src := source{c.Task, strings.ReplaceAll(c.Service, "${NOMAD_TASK_NAME}", c.Task)}
		bySource[src] = append(bySource[src], c)
	}
	byName := map[string][]*instance{}
	for inst := range a.instances {
		name := inst.service.key.Service
		byName[name] = append(byName[name], inst)
	}

	found := map[*instance]attribution{}
	for src, results := range bySource {
		if owners := ownedBy(src.task, byName[src.service]); len(owners) > 0 {
			attribute(found, owners, results)
			delete(bySource, src)
		}
	}
	guessed := map[*instance]attribution{}
	for src, results := range bySource {
		var owners []*instance
		for _, inst := range candidates(src, byName) {
			// Once known to have no checks, it is not the one meant: those are
			// for a new neighbour whose registration has yet to reach us.
			if _, sure := found[inst]; !sure && inst.checks != noChecks {
				owners = append(owners, inst)
			}
		}
		attribute(guessed, owners, results)
	}
	maps.Copy(found, guessed)
	return found
}

func attribute(to map[*instance]attribution, owners []*instance, results []registry.Check) {
	for _, inst := range owners {
		had := to[inst]
		to[inst] = attribution{checks: append(had.checks, results...), among: max(had.among, len(owners))}
	}
}

// variable matches ${...} after regexp.QuoteMeta.
var variable = regexp.MustCompile(`\\\$\\\{[^}]*\}`)

// candidates applies the second and third rules of join.
func candidates(src source, byName map[string][]*instance) []*instance {
	quoted := regexp.QuoteMeta(src.service)
	pattern, err := regexp.Compile("(?s)^" + variable.ReplaceAllString(quoted, ".*") + "$")
	if err != nil || !variable.MatchString(quoted) {
		return ownedBy("", byName[src.service])
	}
	var fitting []*instance
	for name, instances := range byName {
		if pattern.MatchString(name) {
			fitting = append(fitting, ownedBy(src.task, instances)...)
		}
	}
	return fitting
}

// ownedBy returns the instances that a task registered, or with no task, the
// group. Only a registration's ID tells.
func ownedBy(task string, instances []*instance) []*instance {
	var owned []*instance
	for _, inst := range instances {
		prefix := "group-"
		if task != "" {
			prefix = task + "-" + inst.service.key.Service + "-"
		}
		rest, wellFormed := strings.CutPrefix(inst.id, "_nomad-task-"+inst.alloc.key.id+"-")
		if !wellFormed || strings.HasPrefix(rest, prefix) {
			owned = append(owned, inst)
		}
	}
	return owned
}
