package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	interval = 5 * time.Second
	latency  = 5 * time.Millisecond
)

// world is a running Monitor between a scripted Nomad and a record set that, like
// the real one, asks Withheld only about what is new to Track, or named to Changed.
type world struct {
	*Monitor
	t *testing.T

	mu       sync.Mutex
	checks   map[string][]registry.Check // by allocation, as are the next six
	errs     map[string]error
	frozen   map[string]bool
	delay    map[string]time.Duration
	polls    map[string][]time.Time
	jobs     map[string][]registry.ServiceBlock // one that is missing cannot be read
	ended    map[string]bool
	lookups  int
	inFlight int
	regs     map[registry.Key][]registry.Registration
	history  map[string][]bool               // by registration ID: each change of being served
	latest   map[string]registry.Withholding // by registration ID
	reported []registry.Key
	log      []string
}

// story runs a test under controlled time.
func story(t *testing.T, rate int, run func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { run(t, newWorld(t, Options{Rate: rate}, nil)) })
}

func newWorld(t *testing.T, opts Options, predecessor *Monitor) *world {
	t.Helper()
	w := &world{
		t: t, checks: map[string][]registry.Check{}, errs: map[string]error{}, frozen: map[string]bool{},
		delay: map[string]time.Duration{}, polls: map[string][]time.Time{},
		regs: map[registry.Key][]registry.Registration{}, history: map[string][]bool{},
		latest: map[string]registry.Withholding{},
		jobs:   map[string][]registry.ServiceBlock{}, ended: map[string]bool{},
	}
	opts.Interval, opts.Nomad, opts.Changed, opts.Log = interval, w, w.onChanged, w
	w.Monitor = New(opts)
	if predecessor != nil {
		w.Inherit(predecessor)
	}
	var running sync.WaitGroup
	running.Go(func() { w.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return w
}

func (w *world) Checks(ctx context.Context, _, alloc string) ([]registry.Check, error) {
	w.mu.Lock()
	checks, err, delay := w.checks[alloc], w.errs[alloc], latency+w.delay[alloc]+w.delay[""]
	if w.frozen[alloc] {
		delay = time.Hour
	}
	w.polls[alloc] = append(w.polls[alloc], time.Now())
	w.inFlight++
	if w.inFlight > maxInFlight {
		w.t.Errorf("%d requests in flight", w.inFlight)
	}
	w.mu.Unlock()
	defer w.edit(func() { w.inFlight-- })
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(delay):
		return checks, err
	}
}

func (w *world) ServiceBlocks(_ context.Context, _, alloc string) ([]registry.ServiceBlock, error) {
	time.Sleep(latency)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lookups++
	if w.jobs[alloc] == nil {
		return nil, errors.New("no cluster leader")
	}
	return w.jobs[alloc], nil
}

func (w *world) AllocationEnded(_ context.Context, _, alloc string) (bool, error) {
	time.Sleep(latency)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lookups++
	return w.ended[alloc], nil
}

func (w *world) declare(alloc string, blocks ...registry.ServiceBlock) {
	w.edit(func() { w.jobs[alloc] = blocks })
}

// block declares a service with a check for each ID.
func block(alloc, owner, service, port string, checkIDs ...string) registry.ServiceBlock {
	declared := registry.ServiceBlock{RegistrationID: registration(alloc, owner, service, port).ID, Name: service}
	if owner != "group-g" {
		declared.Task = owner
	}
	for _, id := range checkIDs {
		declared.Checks = append(declared.Checks, registry.CheckBlock{IDs: []string{id}})
	}
	return declared
}

func (w *world) wantLookups(want int) {
	w.t.Helper()
	w.edit(func() {
		if w.lookups != want {
			w.t.Errorf("%d lookups, want %d", w.lookups, want)
		}
	})
}

func (w *world) wantReason(reg registry.Registration, want string) {
	w.t.Helper()
	synctest.Wait()
	if got := w.Withheld(serviceKey("web"), &reg).Reason; got != want {
		w.t.Errorf("%s is withheld for %q, want %q", reg.ID, got, want)
	}
}

// wantDoubt checks that the record set has been told of a doubt with that reason, or with "" of none.
func (w *world) wantDoubt(reg registry.Registration, reason string) {
	w.t.Helper()
	synctest.Wait()
	var got registry.Withholding
	w.edit(func() { got = w.latest[reg.ID] })
	if got.Doubt != (reason != "") || !strings.HasPrefix(got.Reason, reason) {
		w.t.Fatalf("%s has %+v, want the doubt %q", reg.ID, got, reason)
	}
}

func (w *world) edit(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) onChanged(changed map[registry.Key][]string) {
	w.edit(func() {
		for key, ids := range changed {
			w.reported = append(w.reported, key)
			w.rebuild(key, func(reg registry.Registration) bool {
				return slices.Contains(ids, reg.ID) || slices.Contains(ids, reg.Node)
			})
		}
	})
}

func (w *world) rebuild(key registry.Key, outdated func(registry.Registration) bool) {
	for _, reg := range keep(w.regs[key], outdated) {
		w.latest[reg.ID] = w.Withheld(key, &reg)
		served, past := w.latest[reg.ID].Reason == "", w.history[reg.ID]
		if len(past) == 0 || past[len(past)-1] != served {
			w.history[reg.ID] = append(past, served)
		}
	}
}

func serviceKey(service string) registry.Key {
	return registry.Key{Namespace: "default", Service: service}
}

func (w *world) track(service string, cold bool, regs []registry.Registration) {
	w.edit(func() {
		known := w.regs[serviceKey(service)]
		w.regs[serviceKey(service)] = regs
		w.Track(serviceKey(service), registry.RegistrationsOf(regs...), cold)
		w.rebuild(serviceKey(service), func(reg registry.Registration) bool { return !slices.ContainsFunc(known, reg.Equal) })
	})
}

func (w *world) load(regs ...registry.Registration) { w.track("web", true, regs) }
func (w *world) register(service string, regs ...registry.Registration) {
	w.track(service, false, regs)
}

func (w *world) set(alloc string, checks ...registry.Check) {
	w.edit(func() { w.checks[alloc] = checks })
}

func (w *world) pollsOf(alloc string) (times []time.Time) {
	w.edit(func() { times = slices.Clone(w.polls[alloc]) })
	return times
}

// after lets time pass and checks all that clients have seen of a registration,
// such as "withheld served".
func (w *world) after(d time.Duration, reg registry.Registration, want string) {
	w.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	var seen []string
	w.edit(func() {
		for _, served := range w.history[reg.ID] {
			seen = append(seen, map[bool]string{true: "served", false: "withheld"}[served])
		}
	})
	if got := strings.Join(seen, " "); got != want {
		w.t.Fatalf("%s was %q, want %q", reg.ID, got, want)
	}
}

func (w *world) wantLogged(text string, want int) {
	w.t.Helper()
	w.edit(func() {
		if got := strings.Count(strings.Join(w.log, "\n"), text); got != want {
			w.t.Errorf("%q logged %d times, want %d: %q", text, got, want, w.log)
		}
	})
}

func (w *world) Infof(format string, args ...any) {
	w.edit(func() { w.log = append(w.log, fmt.Sprintf(format, args...)) })
}
func (w *world) Warningf(format string, args ...any) { w.Infof(format, args...) }
func (w *world) Errorf(format string, args ...any)   { w.Infof(format, args...) }

// registration is of an owner, a task or "group-g", in an allocation with a node to itself.
func registration(alloc, owner, service, port string) registry.Registration {
	return registry.Registration{
		ID:  strings.Join([]string{"_nomad-task", alloc, owner, service, port}, "-"),
		Job: "job", Alloc: alloc, Node: "node-" + alloc, Created: 1,
	}
}

func web(alloc string) registry.Registration { return registration(alloc, "group-g", "web", "http") }

func result(service, status string) registry.Check {
	return registry.Check{Service: service, Status: status}
}

var (
	passing = result("web", "success")
	failing = result("web", "failure")
	pending = result("web", "pending")
)

// fleet returns n instances of web, whose allocations have the given results.
func (w *world) fleet(prefix string, n int, checks ...registry.Check) []registry.Registration {
	regs := make([]registry.Registration, n)
	for i := range regs {
		regs[i] = web(fmt.Sprint(prefix, i))
		w.set(regs[i].Alloc, checks...)
	}
	return regs
}
