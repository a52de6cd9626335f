package health

import (
	"cmp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const group = "group-g"

// declared is a service of the allocation "x", with the status of its one check if it has one.
type declared struct {
	owner, name, port, status string
	// registered is the name with its variables expanded, or "-" if we never see the registration.
	registered string
	// task is set for a group's service that names one.
	task string
	// otherID makes the check's ID unlike that in the job, as a variable in it does.
	otherID  bool
	withheld bool
}

// deploy registers the services, and returns the registrations by their place in the list.
func (w *world) deploy(services []declared) map[int]registry.Registration {
	var (
		blocks  []registry.ServiceBlock
		results []registry.Check
	)
	regs, byName := map[int]registry.Registration{}, map[string][]registry.Registration{}
	for i, d := range services {
		id := d.owner + d.name + d.port
		b := block("x", d.owner, d.name, d.port, id)
		b.Task += d.task
		if d.otherID {
			id += "?"
		}
		if d.status == "" {
			b.Checks = nil
		} else {
			results = append(results, registry.Check{ID: id, Task: b.Task, Service: d.name, Status: d.status})
		}
		blocks = append(blocks, b)
		if name := cmp.Or(d.registered, d.name); name != "-" {
			regs[i] = registration("x", d.owner, name, d.port)
			byName[name] = append(byName[name], regs[i])
		}
	}
	w.set("x", results...)
	w.declare("x", blocks...)
	for name, named := range byName {
		w.register(name, named...)
	}
	return regs
}

func TestResultsWithholdOnlyTheirOwnRegistration(t *testing.T) {
	const ok, bad = "success", "failure"
	for name, tc := range map[string]struct {
		services []declared
		filtered bool
		lookups  int
	}{
		"two services of a group": {services: []declared{
			{owner: group, name: "web", status: bad, withheld: true}, {owner: group, name: "api", status: ok},
		}},
		"names that differ in case": {services: []declared{
			{owner: group, name: "Web", status: bad, withheld: true}, {owner: group, name: "web"},
		}},
		"one name in two tasks": {services: []declared{
			{owner: "a", name: "web", status: bad, withheld: true}, {owner: "a-b", name: "web"},
		}},
		"the task's name as a variable": {services: []declared{
			{owner: "a", name: "t-${NOMAD_TASK_NAME}", registered: "t-a", status: bad, withheld: true}, {owner: "a", name: "t-other"},
			{owner: "b", name: "t-${NOMAD_TASK_NAME}", registered: "t-b", status: ok},
		}},
		"one name in a task and the group": {lookups: 1, services: []declared{
			{owner: "a", name: "web", status: bad, withheld: true}, {owner: group, name: "web"},
		}},
		"a group's service that names the task of its namesake": {lookups: 1, services: []declared{
			{owner: "a", name: "web"}, {owner: group, name: "web", task: "a", status: bad, withheld: true},
		}},
		"a task that has not registered": {lookups: 1, services: []declared{
			{owner: "b", name: "web", registered: "-", status: bad}, {owner: group, name: "web"},
		}},
		"other variables": {lookups: 1, services: []declared{
			{owner: "a", name: "t-${A}-y-${B}", registered: "t-x-y-z", status: bad, withheld: true},
			{owner: "a", name: "t-x"}, {owner: "a", name: "t-sure-y-z", status: ok}, {owner: "b", name: "t-q-y-z"},
		}},
		"a variable that fits a neighbour without checks": {lookups: 1, services: []declared{
			{owner: "a", name: "${A}", registered: "x", status: bad, withheld: true}, {owner: "a", name: "y"},
		}},
		"the same, with the variable's own service hidden": {lookups: 1, services: []declared{
			{owner: "a", name: "${A}", registered: "-", status: bad}, {owner: "a", name: "y"},
		}},
		"two variables on two ports, one failing": {lookups: 1, services: []declared{
			{owner: "a", name: "${A}", registered: "x", port: "p", status: bad, withheld: true},
			{owner: "a", name: "${B}", registered: "y", port: "q", status: ok},
		}},
		"two variables on one port, one failing": {lookups: 1, services: []declared{
			{owner: "a", name: "${A}", registered: "x", status: bad}, {owner: "a", name: "${B}", registered: "y", status: ok},
		}},
		"two variables on one port, both failing": {lookups: 1, services: []declared{
			{owner: "a", name: "${A}", registered: "x", status: bad, withheld: true},
			{owner: "a", name: "${B}", registered: "y", status: bad, withheld: true},
		}},
		"one name on two checked ports": {lookups: 1, services: []declared{
			{owner: group, name: "web", port: "p", status: ok}, {owner: group, name: "web", port: "q", status: bad, withheld: true},
		}},
		"one name on a checked port and an unchecked one": {lookups: 1, services: []declared{
			{owner: group, name: "web", port: "p", status: bad, otherID: true, withheld: true}, {owner: group, name: "web", port: "q"},
		}},
		"two checked ports, of which one has a known ID": {lookups: 1, services: []declared{
			{owner: group, name: "web", port: "p", status: ok}, {owner: group, name: "web", port: "q", status: bad, otherID: true, withheld: true},
		}},
		"two checked ports that nothing tells apart": {lookups: 1, services: []declared{
			{owner: group, name: "web", port: "p", status: bad, otherID: true}, {owner: group, name: "web", port: "q", status: ok, otherID: true},
		}},
		"a filter hides the failing port": {filtered: true, lookups: 1, services: []declared{
			{owner: group, name: "web", port: "p", registered: "-", status: bad}, {owner: group, name: "web", port: "q", status: ok},
			{owner: group, name: "api", status: bad, withheld: true},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, Options{Rate: 50, Filtered: tc.filtered}, nil)
				regs := w.deploy(tc.services)
				time.Sleep(time.Hour)
				for i, reg := range regs {
					w.after(0, reg, map[bool]string{true: "withheld", false: "withheld served"}[tc.services[i].withheld])
				}
				w.wantLookups(tc.lookups)
			})
		})
	}
}

func twoPorts(first, second string) []declared {
	return []declared{{owner: group, name: "web", port: "p", status: first}, {owner: group, name: "web", port: "q", status: second}}
}

func TestJobIsReadAgainOnlyWhenItsChecksChange(t *testing.T) {
	story(t, 50, func(_ *testing.T, w *world) {
		regs := w.deploy(twoPorts("success", ""))
		time.Sleep(time.Minute)
		w.deploy(twoPorts("failure", ""))
		w.after(interval+moment, regs[0], "withheld served withheld")
		w.wantLookups(1)
		w.deploy(twoPorts("", "failure"))
		w.after(interval+shortSettle+3*moment, regs[0], "withheld served withheld served")
		w.after(0, regs[1], "withheld served withheld")
		w.wantLookups(2)
	})
}

func TestWithoutTheJobAmbiguousResultsWithholdNothing(t *testing.T) {
	story(t, 50, func(_ *testing.T, w *world) {
		regs := w.deploy(twoPorts("failure", ""))
		w.declare("x")
		w.after(3*moment, regs[0], "withheld served")
		time.Sleep(4 * time.Minute)
		w.wantLookups(5) // at 0, 15, 45, 105 and 225 s
		w.wantLogged("Cannot read the job", 1)
		w.deploy(twoPorts("failure", ""))
		w.after(rareInterval, regs[0], "withheld served withheld")
		w.after(0, regs[1], "withheld served")
	})
}

func TestWithAFilterAndNoServersAFailureStillWithholds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, Options{Rate: 50, Filtered: true}, nil)
		w.set("a", failing)
		w.load(web("a"))
		w.after(3*moment, web("a"), "served withheld")
	})
}
