package health

import (
	"hash/fnv"
	"regexp"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// join says which of an allocation's results belong to which of its instances. A
// result names its task and service, but not its registration. Where that fits one
// instance exactly, it is enough. Otherwise the job tells.
type join struct {
	alloc *allocation
	all   []registry.Check
	// exact holds the results that fit one instance only, and ambiguous the
	// instances that any other result may be for.
	exact     map[*instance][]registry.Check
	ambiguous map[*instance]bool

	// Made when first needed.
	byID        map[string]registry.Check
	fingerprint uint64
}

func newJoin(a *allocation, results []registry.Check) *join {
	j := &join{alloc: a, all: results}
	if len(results) == 0 {
		return j
	}
	j.exact, j.ambiguous = map[*instance][]registry.Check{}, map[*instance]bool{}
	named := map[string][]*instance{}
	for _, inst := range a.instances {
		named[inst.service.key.Service] = append(named[inst.service.key.Service], inst)
	}
	for _, result := range results {
		name := serviceOf(result)
		// A group's service may name a task too.
		owners := keep(named[name], func(inst *instance) bool { return j.registeredBy(result.Task, inst) || j.registeredBy("", inst) })
		if len(owners) == 1 && j.registeredBy(result.Task, owners[0]) {
			j.exact[owners[0]] = append(j.exact[owners[0]], result)
			continue
		}
		if strings.Contains(name, "${") {
			// Nomad leaves a task's own variables unexpanded.
			owners = keep(a.instances, func(inst *instance) bool {
				return j.registeredBy(result.Task, inst) && fits(inst.service.key.Service, name)
			})
		}
		for _, inst := range owners {
			j.ambiguous[inst] = true
		}
	}
	return j
}

func serviceOf(result registry.Check) string {
	return strings.ReplaceAll(result.Service, "${NOMAD_TASK_NAME}", result.Task)
}

// byName returns the results that name the instance alone, and whether others may be its too.
func (j *join) byName(inst *instance) (results []registry.Check, ambiguous bool) {
	// One that has results under its own name is not what a pattern or another task's result means.
	return j.exact[inst], j.ambiguous[inst] && len(j.exact[inst]) == 0
}

func keep[T any](all []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !wanted(item) })
}

// registeredBy reports whether a task, or with no task the group, registered the
// instance. Only its ID tells.
func (j *join) registeredBy(task string, inst *instance) bool {
	prefix := "group-"
	if task != "" {
		prefix = task + "-" + inst.service.key.Service + "-"
	}
	rest, wellFormed := strings.CutPrefix(inst.id, "_nomad-task-"+j.alloc.id+"-")
	return !wellFormed || strings.HasPrefix(rest, prefix)
}

// checkIDs returns a value that changes when the allocation gains or loses a check.
func (j *join) checkIDs() uint64 {
	if j.fingerprint == 0 {
		hash := fnv.New64a()
		for _, result := range j.all {
			_, _ = hash.Write([]byte(result.ID))
		}
		j.fingerprint = hash.Sum64()
	}
	return j.fingerprint
}

// byJob returns the results of the checks that the job declares for an instance.
// Where variables still leave a choice, they withhold it only if every choice does.
func (j *join) byJob(inst *instance, declared *job) []registry.Check {
	var chosen []registry.Check
	for _, block := range declared.blocksOf(inst) {
		var results []registry.Check
		for _, check := range block.Checks {
			results = append(results, j.resultOf(inst, block, check, declared)...)
		}
		if !slices.ContainsFunc(results, notPassing) {
			return results
		}
		chosen = results
	}
	return chosen
}

func notPassing(result registry.Check) bool { return result.Status != statusSuccess }

// resultOf returns the result of a declared check, if it has one. Of several that
// it may be, it takes one that passes.
func (j *join) resultOf(inst *instance, block *registry.ServiceBlock, check registry.CheckBlock, declared *job) []registry.Check {
	if j.byID == nil {
		j.byID = make(map[string]registry.Check, len(j.all))
		for _, result := range j.all {
			j.byID[result.ID] = result
		}
	}
	for _, id := range check.IDs {
		if result, found := j.byID[id]; found {
			return []registry.Check{result}
		}
	}
	var chosen []registry.Check
	for _, result := range j.all {
		if result.Task != block.Task || declared.checkIDs[result.ID] || !fits(inst.service.key.Service, serviceOf(result)) ||
			!fits(result.Service, block.Name) || !fits(result.Name, check.Name) {
			continue
		}
		chosen = []registry.Check{result}
		if !notPassing(result) {
			break
		}
	}
	return chosen
}

var variable = regexp.MustCompile(`\$\{[^}]*\}`)

// fits reports whether text is the pattern, with anything in place of its ${variables}.
func fits(text, pattern string) bool {
	if !strings.Contains(pattern, "${") {
		return text == pattern
	}
	literals := variable.Split(pattern, -1)
	last := len(literals) - 1
	rest, ok := strings.CutPrefix(text, literals[0])
	for i := 1; ok && i < last; i++ {
		_, rest, ok = strings.Cut(rest, literals[i])
	}
	return text == pattern || ok && last > 0 && strings.HasSuffix(rest, literals[last])
}
