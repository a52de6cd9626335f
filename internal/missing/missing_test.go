package missing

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

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	share = 3 << 20
	// latency is how long Nomad's reply takes after it is made.
	latency = 10 * time.Millisecond
)

// world is a tracker, its watch and its Nomad. A job is named "namespace/id", and has one service named as its ID.
type world struct {
	*Tracker
	t       *testing.T
	status  registry.Status
	updates chan registry.Update

	mu sync.Mutex
	// crashed holds the jobs that lack their service.
	crashed map[registry.Job]bool
	// others are further services of each job.
	others         []string
	failure        error
	reads, surveys int
	refusals       int
}

func story(t *testing.T, selection registry.Selection, tell func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, status: registry.Status{Loaded: true, Synced: true}, updates: make(chan registry.Update), crashed: map[registry.Job]bool{}}
		account := memory.Open(memory.StatusPage, share, w)
		defer account.Close()
		store := catalog.NewStore(catalog.Inputs{Hostnames: hostnames.New(hostnames.Options{Servers: []string{"127.0.0.1:1"}}), Log: w})
		w.Tracker = New(Options{Nomad: w, Selection: selection, Store: store, Memory: account})
		go w.Beside(w).Run(t.Context(), func(update registry.Update) { store.Update(update, false) })
		tell(w)
	})
}

func (w *world) Run(ctx context.Context, onUpdate func(registry.Update)) {
	for {
		select {
		case update := <-w.updates:
			onUpdate(update)
		case <-ctx.Done():
			return
		}
	}
}

func (*world) Infof(string, ...any)    {}
func (*world) Warningf(string, ...any) {}
func (w *world) Errorf(string, ...any) { w.edit(func() { w.refusals++ }) }

func (w *world) edit(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) MissingServices(ctx context.Context, job registry.Job, _ registry.Selection, lacks func(string) bool) (services []string, err error) {
	w.edit(func() {
		if w.reads, err = w.reads+1, w.failure; err == nil && w.crashed[job] {
			services = append(slices.Clone(w.others), job.ID)
		}
	})
	wait.Sleep(ctx, latency)
	return slices.DeleteFunc(services, func(name string) bool { return !lacks(name) }), err
}

func (w *world) TroubledJobs(context.Context) (jobs []registry.Job, err error) {
	w.edit(func() {
		w.surveys, err = w.surveys+1, w.failure
		for job := range w.crashed {
			if err == nil {
				jobs = append(jobs, job)
			}
		}
	})
	return jobs, err
}

func jobNamed(name string) registry.Job {
	namespace, id, _ := strings.Cut(name, "/")
	return registry.Job{Namespace: namespace, ID: id}
}

func (w *world) publish(isRegistered bool, jobs ...string) {
	update := registry.Update{Status: w.status}
	for _, name := range jobs {
		job := jobNamed(name)
		service := registry.Service{Key: registry.Key{Namespace: job.Namespace, Service: job.ID}}
		if isRegistered {
			service.Registrations = registry.RegistrationsOf(registry.Registration{ID: name, Job: job.ID, Address: "10.0.0.1"})
		}
		update.Services = append(update.Services, service)
		w.edit(func() {
			if isRegistered {
				delete(w.crashed, job)
			}
		})
	}
	w.updates <- update
	synctest.Wait()
}

// run returns when the first survey is over.
func (w *world) run(jobs ...string) {
	w.publish(true, jobs...)
	time.Sleep(time.Second)
}

func (w *world) crash(jobs ...string) {
	for _, name := range jobs {
		w.edit(func() { w.crashed[jobNamed(name)] = true })
	}
	w.publish(false, jobs...)
}

func (w *world) stop(jobs ...string) {
	for _, name := range jobs {
		w.edit(func() { delete(w.crashed, jobNamed(name)) })
	}
	w.publish(false, jobs...)
}

func (w *world) down() (names []string) {
	for _, service := range w.In(w.options.Store.Snapshot()) {
		names = append(names, service.Namespace+"/"+service.Service)
	}
	return names
}

func (w *world) wantAfter(pause time.Duration, want ...string) {
	w.t.Helper()
	time.Sleep(pause)
	if got := w.down(); !slices.Equal(got, want) {
		w.t.Errorf("got %q, want %q", got, want)
	}
}

func (w *world) wantReadsIn(span time.Duration, most int) {
	w.t.Helper()
	w.edit(func() { w.reads, w.surveys = 0, 0 })
	time.Sleep(span)
	w.edit(func() {
		if w.reads+w.surveys > most {
			w.t.Errorf("it made %d reads and %d surveys in %s, want at most %d", w.reads, w.surveys, span, most)
		}
	})
}

func (w *world) wantAtRest() {
	w.t.Helper()
	w.wantReadsIn(time.Hour, 0)
	if used := share - w.options.Memory.Free(); used != 0 {
		w.t.Errorf("it holds %d bytes", used)
	}
}

func numbered(namespace string, count int) (jobs []string) {
	for i := range count {
		jobs = append(jobs, fmt.Sprintf("%s/job-%04d", namespace, i))
	}
	return jobs
}

func TestACrashShowsUntilTheServiceIsBackOrItsJobIsStopped(t *testing.T) {
	story(t, registry.Selection{}, func(w *world) {
		w.run("Shop/Web", "shop/db", "shop/old")
		w.wantAtRest()
		w.crash("Shop/Web", "shop/db")
		w.stop("shop/old")
		w.wantAfter(time.Second, "shop/db", "shop/web")
		w.wantReadsIn(time.Hour, 2*70)
		w.publish(true, "shop/db")
		w.wantAfter(0, "shop/web")
		w.stop("Shop/Web")
		w.wantAfter(maxPause + time.Second)
		w.wantAtRest()
	})
}

func TestACrashDuringAReadIsNotLost(t *testing.T) {
	story(t, registry.Selection{}, func(w *world) {
		w.run("shop/web")
		w.stop("shop/web")
		w.publish(true, "shop/web")
		w.crash("shop/web")
		w.wantAfter(time.Second, "shop/web")
	})
}

func TestASurveyFindsWhatCrashedBeforeTheWatchBegan(t *testing.T) {
	for _, tc := range []struct {
		selection registry.Selection
		want      []string
	}{
		{registry.Selection{}, []string{"bank/db", "shop/web"}},
		{registry.Selection{Namespaces: []string{"shop"}}, []string{"shop/web"}},
		{registry.Selection{Filter: `"public" in Tags`}, nil},
	} {
		story(t, tc.selection, func(w *world) {
			w.edit(func() { w.failure = errors.New("no leader") })
			w.crash("shop/web", "bank/db")
			w.edit(func() { w.failure = nil })
			w.wantAfter(maxPause+time.Second, tc.want...)
		})
	}
}

func TestAnOutageOfNomadChangesNothing(t *testing.T) {
	story(t, registry.Selection{}, func(w *world) {
		w.run("shop/web", "shop/db")
		w.crash("shop/web")
		time.Sleep(time.Second)
		w.edit(func() { w.failure = errors.New("no leader") })
		w.crash("shop/db")
		time.Sleep(30 * time.Second)
		w.status.StaleSince = time.Now()
		w.publish(false)
		w.wantReadsIn(time.Hour, 0)
		w.wantAfter(0, "shop/web")

		w.edit(func() { w.failure = nil })
		w.status.StaleSince = time.Time{}
		w.publish(false)
		w.wantAfter(time.Second, "shop/db", "shop/web")
	})
}

func TestAFilterKeepsItsServicesHiddenWhenTheirJobCrashes(t *testing.T) {
	story(t, registry.Selection{Filter: `"public" in Tags`}, func(w *world) {
		w.edit(func() { w.others = []string{"admin"} })
		w.run("shop/web")
		w.crash("shop/web")
		w.wantAfter(time.Second, "shop/web")
		w.wantAfter(time.Hour, "shop/web")
	})
}

func TestWithAFilterCrashesThatDoNotFitAreLogged(t *testing.T) {
	story(t, registry.Selection{Filter: `"public" in Tags`}, func(w *world) {
		jobs := numbered("shop", 2000)
		w.run(jobs...)
		w.crash(jobs...)
		w.edit(func() {
			if w.refusals == 0 {
				t.Error("it does not say that it is out of memory")
			}
		})
	})
}

func TestACrashThatAnotherJobHidShowsAfterThatIsStopped(t *testing.T) {
	story(t, registry.Selection{}, func(w *world) {
		w.run("shop/api")
		w.edit(func() { w.crashed[jobNamed("shop/green")], w.others = true, []string{"api"} })
		w.stop("shop/api")
		w.wantAfter(surveyAfterStop+time.Second, "shop/api", "shop/green")
	})
}

func TestAJobThatWasGivenUpIsFoundAgainAfterTheOutage(t *testing.T) {
	story(t, registry.Selection{}, func(w *world) {
		w.run("shop/web")
		w.edit(func() { w.failure = errors.New("denied") })
		w.crash("shop/web")
		time.Sleep(time.Hour)
		w.status.StaleSince = time.Now()
		w.publish(false)
		w.edit(func() { w.failure = nil })
		w.status.StaleSince = time.Time{}
		w.publish(false)
		w.wantAfter(maxPause+time.Second, "shop/web")
	})
}

func TestAJobThatCanNeverBeReadIsGivenUp(t *testing.T) {
	story(t, registry.Selection{}, func(w *world) {
		w.run("shop/web")
		w.edit(func() { w.failure = errors.New("malformed reply") })
		w.crash("shop/web")
		w.wantReadsIn(time.Hour, maxFailures)
		w.wantAtRest()
	})
}

func TestStoppingMoreJobsThanFitIsNoAlarmAndHidesNoCrash(t *testing.T) {
	story(t, registry.Selection{}, func(w *world) {
		jobs := numbered("shop", 2000)
		w.run(append(jobs, "shop/web")...)
		w.stop(jobs...)
		w.crash("shop/web")
		w.wantReadsIn(time.Minute, int(time.Minute/readGap))
		w.wantAfter(3*time.Minute, "shop/web")
		w.edit(func() {
			if w.refusals > 0 {
				t.Error("it says that it is out of memory")
			}
		})
	})
}

func TestAFloodOfCrashesIsBoundedAndHidesNoOtherNamespaces(t *testing.T) {
	story(t, registry.Selection{}, func(w *world) {
		jobs := numbered("big", 2000)
		w.run(append(jobs, "shop/web")...)
		w.crash(jobs...)
		time.Sleep(10 * time.Minute)
		w.crash("shop/web")
		w.wantReadsIn(time.Hour, 2*int(time.Hour/pausePerJob))
		if down, used := w.down(), share-w.options.Memory.Free(); len(down) < 500 || !slices.Contains(down, "shop/web") || used > share/16 {
			t.Errorf("%d services are down, in %d bytes; shop/web: %t", len(down), used, slices.Contains(down, "shop/web"))
		}
		w.edit(func() {
			if w.refusals == 0 {
				t.Error("it does not say that it is out of memory")
			}
		})
	})
}
