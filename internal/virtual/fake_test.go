package virtual

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
)

// fakeKernel keeps what it is given, as TestKernelHoldsWhatWasWritten shows that Linux does.
type fakeKernel struct {
	mu              sync.Mutex
	rules           rules
	live            bool
	refusal, holder error
	// writes has the number of addresses in each update, "all" for a replacement and "adopt".
	writes []string

	flows        []nft.Flow
	sweepRefusal error

	mapped       map[target]target
	linksChanged func()
}

func (k *fakeKernel) do(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
}

func (k *fakeKernel) lock() (err error) {
	k.do(func() { err = k.holder })
	return err
}

func (k *fakeKernel) read(int) (all rules, live bool, _ error) {
	all = newRules()
	k.do(func() {
		live = k.live
		for r := range k.rules.Scan {
			kept := rule{address: r.address, holder: r.holder, reservedUntil: r.reservedUntil}
			if r.held() {
				kept.plan = inheritedPlan()
			}
			if r.held() && live {
				kept.plan.routes = r.routes()
			}
			all.Set(kept)
		}
	})
	return all, live, nil
}

func (k *fakeKernel) write(kind string, change func()) (err error) {
	k.do(func() {
		if err = k.refusal; err == nil {
			change()
			k.live, k.writes = true, append(k.writes, kind)
		}
	})
	return err
}

func (k *fakeKernel) adopt(rules) error { return k.write("adopt", func() {}) }

func (k *fakeKernel) replace(all rules) error {
	return k.write("all", func() { k.rules = all.clone() })
}

func (k *fakeKernel) update(_, after rules, changed []address) error {
	return k.write(fmt.Sprint(len(changed)), func() {
		for _, at := range changed {
			if r := after.get(at); r.free() {
				k.rules.Delete(r)
			} else {
				k.rules.Set(r)
			}
		}
	})
}

func (k *fakeKernel) locate(registered []target) (map[target]target, error) {
	found := map[target]target{}
	k.do(func() {
		for _, to := range registered {
			found[to] = to
			if inside, mapped := k.mapped[to]; mapped {
				found[to] = inside
			}
		}
	})
	return found, nil
}

// mapPort is what a container's start does.
func (k *fakeKernel) mapPort(outside, inside string) {
	k.do(func() {
		k.mapped = map[target]target{targetAt(outside): targetAt(inside)}
		if k.linksChanged != nil {
			k.linksChanged()
		}
	})
}

func (k *fakeKernel) watchLinks(_ context.Context, changed func()) {
	k.do(func() { k.linksChanged = changed })
}

func (k *fakeKernel) forgetFlows(_ bool, stale func(nft.Flow) bool) (err error) {
	k.do(func() {
		if err = k.sweepRefusal; err == nil {
			k.flows = slices.DeleteFunc(k.flows, stale)
		}
	})
	return err
}

func (*fakeKernel) maintain() error          { return nil }
func (*fakeKernel) isBroadcast(address) bool { return false }
func (*fakeKernel) close()                   {}

// leads waits for the router to rest, and says where a name's first candidate leads.
func (k *fakeKernel) leads(text string) string { return k.leadsFrom(firstCandidate(text)) }

func (k *fakeKernel) leadsFrom(at address) (to string) {
	synctest.Wait()
	k.do(func() { to = shares(k.rules.get(at).routes()) })
	return to
}

func (k *fakeKernel) history() (text string) {
	synctest.Wait()
	k.do(func() { text = fmt.Sprint(k.writes) })
	return text
}

func problemOf(r *Router, text string) string {
	synctest.Wait()
	_, problem, _ := r.Address(partsOf(text))
	return problem
}

func story(t *testing.T, options string, tell func(*testing.T, *world, *fakeKernel)) {
	synctest.Test(t, func(t *testing.T) { tell(t, newWorld(t, options), &fakeKernel{rules: newRules()}) })
}
