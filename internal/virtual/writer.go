package virtual

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// writeRetry spaces the attempts after a failure, each of which is the whole table.
	writeRetry = 3 * time.Second
	// maxWarnings bounds what one step logs about services, all of which a small range can leave out.
	maxWarnings = 10
)

// writer brings the kernel, and then the Router's answers, to what is wanted.
type writer struct {
	*Router
	wanted  *wanted
	sweeper *sweeper
	// holdersChanged wakes the saver of the holders file.
	holdersChanged wait.Signal

	// written is what the kernel has, if inStep.
	written rules
	inStep  bool
	retryAt time.Time

	warnings   int
	cannotRead bool
}

func newWriter(r *Router, inherited rules) *writer {
	w := &writer{Router: r, sweeper: newSweeper(r), holdersChanged: wait.NewSignal(), written: inherited}
	w.wanted = &wanted{
		assigner: newAssigner(r.options.Range, inherited, newBudget(r.options.Memory), time.Now()),
		planner:  r.planner(), mappings: newMappings(), sidePorts: knownSidePorts{}, warn: w.warn, ageing: map[registry.Key]bool{},
		uniforms: map[name]*uniform{},
	}
	return w
}

// adopt takes over a live table. If that fails, the next step writes it anew.
func (w *writer) adopt() {
	if w.observe(Whole, func() error { return w.kernel.adopt(w.written) }) == nil {
		w.inStep = true
		w.sweeper.written(w.written, true)
		w.succeed()
	}
}

func (w *writer) maintain() {
	if !w.inStep {
		return
	}
	if err := w.kernel.maintain(); err != nil {
		w.options.Log.Warningf("The nftables table %q is written anew: %v", tableName, err)
		w.inStep = false
	}
}

// step takes in the services that have changed. The view is nil until there is data to write.
func (w *writer) step(v *view.View, keys map[registry.Key]bool) {
	now := time.Now()
	w.warnings = 0
	w.repair() // The mappings are read through the table.
	if v != nil {
		w.wanted.follow(v, keys, now)
	}
	for _, n := range w.readMappings() {
		w.wanted.replan(n.parts(), math.MaxInt, now)
	}
	if v == nil {
		return
	}
	changed, unaddressed := w.wanted.settle(now)
	for _, n := range unaddressed {
		if !n.isTag() {
			w.warn(n, problemNoAddress, "give virtual a larger range on every node, or rename the service")
		}
	}
	if given := w.answers.Load(); w.inStep && (len(changed) > 0 || !given.complete || !maps.Equal(w.wanted.budget.short, given.short)) {
		w.writeDifference(changed)
		w.repair()
	}
}

func (w *writer) readMappings() (changed []name) {
	if !w.inStep {
		return nil
	}
	changed, err := w.wanted.mappings.read(w.kernel)
	if err != nil && !w.cannotRead {
		w.options.Log.Warningf("Cannot follow this node's interfaces and port mappings, so virtual addresses may not reach its instances from here: %v", err)
	}
	unread := len(w.wanted.mappings.unread())
	w.unread.Store(int64(unread))
	w.cannotRead = err != nil || unread > 0
	return changed
}

func (w *writer) writeDifference(changed []address) {
	after := w.wanted.rules.clone()
	var newHolders, dropped bool
	changed = slices.DeleteFunc(changed, func(at address) bool {
		old, next := w.written.get(at), after.get(at)
		newHolders = newHolders || !old.sameHolder(next)
		dropped = dropped || next.routes().dropsAnyOf(old.routes())
		return old.sameHolder(next) && old.routes().equal(next.routes())
	})
	if len(changed) > 0 {
		w.sweeper.writing(after)
		if err := w.observe(Difference, func() error { return w.kernel.update(w.written, after, changed) }); err != nil {
			w.options.Log.Warningf("Cannot change the nftables table %q, so it is written anew: %v", tableName, err)
			w.inStep = false
			return
		}
	}
	w.storeAnswers(after)
	w.sweeper.written(after, false)
	if dropped {
		w.sweeper.wake.Send()
	}
	if newHolders {
		w.holdersChanged.Send()
	}
}

// repair writes the whole table, unless it is in step.
func (w *writer) repair() {
	if w.inStep || time.Now().Before(w.retryAt) {
		return
	}
	all := w.wanted.rules.clone()
	w.sweeper.writing(all)
	if err := w.observe(Whole, func() error { return w.kernel.replace(all) }); err != nil {
		w.retryAt = time.Now().Add(writeRetry)
		w.fail(err)
		return
	}
	w.inStep = true
	w.storeAnswers(all)
	w.sweeper.written(all, true)
	w.holdersChanged.Send()
	w.succeed()
}

func (w *writer) observe(kind WriteKind, write func() error) error {
	began := time.Now()
	err := write()
	w.options.ObserveWrite(kind, time.Since(began), err)
	return err
}

func (w *writer) storeAnswers(written rules) {
	w.written = written
	w.answers.Store(&answers{
		rules: written, complete: w.wanted.view != nil, unaddressed: w.wanted.unaddressed.Copy(),
		namespaces: w.wanted.namespaces(), short: maps.Clone(w.wanted.budget.short),
	})
}

func (w *writer) warn(n name, problem, fix string) {
	w.warnings++
	if parts := n.parts(); w.warnings <= maxWarnings {
		w.options.Log.Warningf("The service %q in the namespace %q has no virtual address: %s. To fix: %s", parts.Service, parts.Namespace, problem, fix)
	}
}
