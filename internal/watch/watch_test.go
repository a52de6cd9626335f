package watch

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestChangesShowAtOnceAndCostAtMostThreeRequests(t *testing.T) {
	changes := map[string]func(w *world){
		"a new service":               func(w *world) { w.set("default/cache", 1) },
		"more instances":              func(w *world) { w.set("default/web", 5) },
		"other instances, same list":  func(w *world) { w.set("default/web", 2) },
		"new tags":                    func(w *world) { w.set("default/web", 2, "v2") },
		"a service goes":              func(w *world) { w.set("default/web", 0) },
		"a namespace's last one goes": func(w *world) { w.set("prod/api", 0) },
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			running(t, func(w *world) {
				w.expectCost("all", 3, func() {
					change(w)
					w.expect(w.current)
					w.pass(10 * time.Second)
				})
				w.expect(w.current)
				w.expectLog("Loaded 3 services")
			})
		})
	}
}

func TestIdleMinutesCostAtMostSixRequests(t *testing.T) {
	setups := map[string]func(w *world){
		"with the stream":         func(*world) {},
		"with the stream refused": func(w *world) { w.SetStream(nomadtest.StreamRefusesSilently) },
		"with a partial ACL":      func(w *world) { w.SetToken(secret, readsDefault) },
		"with a bare identity":    func(w *world) { w.SetToken(secret, bareIdentity) },
		"with a bare identity in another namespace": func(w *world) {
			w.SetToken(secret, bareIdentity)
			w.selection.TaskNamespace = "prod"
		},
	}
	for name, setup := range setups {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				setup(w)
				w.startAndSettle()
				for range 12 {
					w.expectCost("all", 6, func() { w.pass(time.Minute) })
				}
			})
		})
	}
}

func TestFirstLoadIsDeliveredInOnePiece(t *testing.T) {
	story(t, func(w *world) {
		w.Fill(50, 2)
		w.observe = func() {
			if w.status.Loaded != (len(w.delivered) == 53) {
				w.t.Errorf("%d services were delivered with the status %+v", len(w.delivered), w.status)
			}
		}
		w.expectCost("all", 53+7, w.startAndSettle)
	})
}

func TestClusterThatNeverHadAServiceLoadsAsEmpty(t *testing.T) {
	story(t, func(w *world) {
		w.Wipe()
		w.startAndSettle()
		w.expectEvents("default/web")
	})
}

func TestListIsRearmedAtMostOnceASecond(t *testing.T) {
	running(t, func(w *world) {
		w.expectCost("list", 11, func() {
			for i := range 200 {
				w.set("default/web", 1+i%3)
				w.pass(50 * time.Millisecond)
			}
		})
		w.expect(w.current)
	})
}

func TestBurstOfChangesToOneServiceCoalesces(t *testing.T) {
	running(t, func(w *world) {
		w.agent.Intercept(func(*http.Request) http.Handler {
			time.Sleep(5 * time.Millisecond)
			return nil
		})
		w.expectCost("service", 20, func() {
			for i := range 90 {
				w.set("default/web", 1+i%3)
				w.pass(time.Millisecond)
			}
			w.within(50*time.Millisecond, w.current)
		})
	})
}

func TestResyncsKeepToTheirBudgetAndNewNamesGoFirst(t *testing.T) {
	story(t, func(w *world) {
		w.SetStream(nomadtest.StreamRefuses)
		w.Fill(500, 1)
		w.startAndSettle()
		const seconds = 15
		w.expectCost("service", resyncBurst+seconds*resyncRate, func() {
			for range seconds {
				w.set("default/web", 1)
				w.pass(time.Second)
			}
		})
		w.set("default/new", 1)
		w.set("default/db", 0)
		w.within(1300*time.Millisecond, w.has("default/new", 1))
		w.expect(w.has("default/db", 0))
		w.within(5*time.Second, w.current)
	})
}

func TestSyncsAreObservedByKind(t *testing.T) {
	running(t, func(w *world) {
		w.expectEvents("default/web")
		w.SetStream(nomadtest.StreamLosesEvents)
		w.set("default/web", 1)
		w.within(2*time.Second, w.current)
		if want := []SyncKind{InitialSync, ChangeSync, FullSync}; !slices.Equal(w.syncs, want) {
			w.t.Errorf("the syncs were %q, want %q", w.syncs, want)
		}
	})
}

func TestOnlySelectedNamespacesAreFetched(t *testing.T) {
	story(t, func(w *world) {
		w.selection.Namespaces = []string{"prod", "absent"}
		w.expectCost("service", 1, func() {
			w.startAndSettle()
			w.set("default/web", 1)
			w.pass(5 * time.Second)
		})
		w.expectEvents("prod/api")
	})
}

func TestFilterSelectsRegistrations(t *testing.T) {
	story(t, func(w *world) {
		w.selection.Filter = `"public" in Tags`
		w.set("default/web", 2, "public")
		w.startAndSettle()
		w.expect(w.has("default/web", 2))
		w.expect(w.has("default/db", 0))
		w.set("default/web", 2)
		w.expect(w.has("default/web", 0))
	})
}

func TestRejectedFilterLoadsNothingEvenInAnEmptyCluster(t *testing.T) {
	story(t, func(w *world) {
		w.Wipe()
		w.selection.Filter = "Tags >"
		w.start()
		w.pass(time.Minute)
		w.expect(w.notLoaded)
		w.expectLog("correct the filter")
	})
}

func TestNameThatCannotBeFetchedIsNeverAskedFor(t *testing.T) {
	story(t, func(w *world) {
		w.set("default/a/b", 1)
		w.set("default/..", 1)
		w.expectCost("service", 3, func() {
			w.startAndSettle()
			w.set("default/a?b", 1)
			w.set("default/..", 0)
			w.within(2*time.Second, w.current)
		})
	})
}

func TestSeedIsServedAsStaleUntilNomadCorrectsIt(t *testing.T) {
	story(t, func(w *world) {
		since := time.Now().Add(-time.Hour)
		w.seed.Status = registry.Status{Loaded: true, Index: 7, StaleSince: since}
		for _, name := range []string{"default/web", "default/old", "closed/old"} {
			w.seed.Services = append(w.seed.Services, registry.Service{Key: parseKey(name), Registrations: registry.RegistrationsOf(make([]registry.Registration, 4)...)})
		}
		w.agent.SetDown(true)
		w.start()
		w.pass(time.Minute)
		w.expect(w.has("default/old", 4))
		if !w.status.StaleSince.Equal(since) || w.status.Synced {
			w.t.Errorf("the status is %+v, want the seed's age", w.status)
		}
		w.agent.SetDown(false)
		w.within(5*time.Second, w.current)
	})
}

func TestEveryRequestNamesItsNamespace(t *testing.T) {
	// A get with namespace=* says "200 []", and one with none reads the default namespace.
	story(t, func(w *world) {
		var asked []string
		w.agent.Intercept(func(r *http.Request) http.Handler {
			if w.mu.Lock(); nomadtest.Endpoint(r) == "service" {
				asked = append(asked, r.URL.Query().Get("namespace")+" "+r.URL.Path)
			}
			w.mu.Unlock()
			return nil
		})
		w.startAndSettle()
		w.expect(func() error {
			want := []string{"default /v1/service/db", "default /v1/service/web", "prod /v1/service/api"}
			if slices.Sort(asked); !slices.Equal(asked, want) {
				return fmt.Errorf("asked for %q, want %q", asked, want)
			}
			return nil
		})
	})
}
