package virtual

import (
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// maxWarnings bounds what one write logs about services, all of which a small range can leave out.
const maxWarnings = 10

// writer brings the kernel, and then the Router's answers, to what is wanted.
type writer struct {
	*Router
	wanted  *wanted
	sweeper *sweeper
	// written is what the kernel has, or nil if that is not known.
	written rules
	// draft is the answers, to be changed and stored as a clone.
	draft   *answers
	retryAt time.Time
}

func newWriter(r *Router, w *wanted) *writer {
	flows := &sweeper{kernel: r.kernel, log: r.options.Log, wake: wait.NewSignal(), due: rules{}}
	return &writer{Router: r, wanted: w, sweeper: flows, draft: newAnswers()}
}

func (w *writer) check() {
	if w.written != nil && !w.kernel.intact() {
		w.options.Log.Warningf("Something else has changed the nftables table %q, so it is written anew", tableName)
		w.written = nil
	}
}

func (w *writer) write() {
	if w.written != nil {
		w.writeDifference()
	}
	if w.written == nil && time.Now().After(w.retryAt) {
		w.writeWhole()
	}
}

func (w *writer) writeDifference() {
	changes := w.wanted.changesTo(w.written)
	if len(changes) > 0 {
		if err := w.observe(Difference, func() error { return w.kernel.update(w.written, changes) }); err != nil {
			w.options.Log.Warningf("Cannot change the nftables table %q, so it is written anew: %v", tableName, err)
			w.written = nil
			return
		}
		w.sweeper.updated(w.written, changes)
	}
	for address, rule := range changes {
		w.written[address] = rule
		if rule.free() {
			delete(w.written, address)
		}
	}
	if len(w.wanted.changedServices) > 0 || len(changes) > 0 {
		w.storeAnswers()
	}
}

func (w *writer) writeWhole() {
	all := w.wanted.all()
	if err := w.observe(Whole, func() error { return w.kernel.replace(all) }); err != nil {
		w.retryAt = time.Now().Add(writeRetry)
		w.fail(err)
		return
	}
	w.written = all
	w.sweeper.replaced(all)
	w.storeAnswers()
	w.succeed()
}

func (w *writer) observe(kind WriteKind, write func() error) error {
	began := time.Now()
	err := write()
	w.options.ObserveWrite(kind, time.Since(began), err)
	return err
}

func (w *writer) storeAnswers() {
	warnings := 0
	for key := range w.wanted.changedServices {
		plan := w.wanted.plans[key]
		if plan == nil {
			w.draft.delete(key)
			continue
		}
		next := answer{key, w.wanted.assigner.addressOf(key), plan}
		old, known := w.draft.get(key)
		w.draft.set(next)
		if state := next.state(); (state == NoAddress || state == Ambiguous) && (!known || old.state() != state) && warnings < maxWarnings {
			w.warn(key, state)
			warnings++
		}
	}
	w.answers.Store(w.draft.clone())
	w.wanted.written()
}

func (w *writer) warn(key registry.Key, state State) {
	problem, fix := problemNoAddress, "give virtual a larger range on every node, or rename the service"
	if state == Ambiguous {
		problem, fix = problemAmbiguous, "tag each with the port that its clients use, such as dns.port=5432"
	}
	w.options.Log.Warningf("The service %q in the namespace %q has no virtual address: %s. To fix: %s", key.Service, key.Namespace, problem, fix)
}
