package watch

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

var (
	readsAll     = nomadtest.Token{ReadJob: []string{"*"}}
	readsDefault = nomadtest.Token{ReadJob: []string{"default"}}
	bareIdentity = nomadtest.Token{Identity: true}
)

const deniedProblem = "Nomad denies permission"

// forbidFalseAbsence fails the test if a reader could ever take the service for absent.
func (w *world) forbidFalseAbsence(name string) {
	key := parseKey(name)
	w.observe = func() {
		if w.status.Loaded && w.status.Scope.Covers(key.Namespace) && w.delivered[key].Gone() {
			w.t.Errorf("%s is missing from the scope %+v", name, w.status.Scope)
		}
	}
}

func TestTokenThatReadsNothingIsNotAnEmptyCluster(t *testing.T) {
	setups := map[string]func(w *world){
		"no token":         func(w *world) { w.connection.Token = "" },
		"no read-job":      func(w *world) { w.SetToken(secret, nomadtest.Token{}) },
		"an unknown token": func(w *world) { w.RevokeToken(secret) },
	}
	for name, setup := range setups {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				w.SetToken(secret, readsAll)
				setup(w)
				w.start()
				w.pass(time.Minute)
				w.expectCost("all", 60, func() { w.pass(time.Minute) })
				w.expect(w.notLoaded)
				w.expectLog(policyAdvice)

				w.SetToken(w.connection.Token, readsAll)
				w.within(5*time.Second, w.current)
			})
		})
	}
}

func TestTokenThatLosesEverythingKeepsTheData(t *testing.T) {
	losses := map[string]func(w *world){
		"revoked":            func(w *world) { w.RevokeToken(secret) },
		"its policy deleted": func(w *world) { w.SetToken(secret, nomadtest.Token{}) },
	}
	for name, lose := range losses {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				w.SetToken(secret, readsAll)
				w.startAndSettle()
				lose(w)
				w.within(45*time.Second, w.troubled(deniedProblem))
				w.set("default/web", 1)
				w.pass(5 * time.Minute)
				w.expect(w.has("default/web", 2))

				w.SetToken(secret, readsAll)
				w.within(5*time.Second, w.current)
				w.expectLog("Loaded", policyAdvice, "Following Nomad again")
			})
		})
	}
}

func TestRotatedTokenIsTakenUpWithoutAGap(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	story(t, func(w *world) {
		rotate := func(token string) {
			w.SetToken(token, readsAll)
			if err := os.WriteFile(file, []byte(token+"\n"), 0o600); err != nil {
				w.t.Fatal(err)
			}
		}
		rotate(secret)
		w.connection.TokenFile = file
		w.startAndSettle()
		rotate("next")
		w.RevokeToken(secret)
		w.set("default/web", 1)
		w.within(2*time.Second, w.current)
		w.pass(time.Minute)
		w.expectEvents("default/web")
		w.expectLog("Loaded")
	})
}

func TestBareIdentityWatchesByNameUntilItGetsAPolicy(t *testing.T) {
	story(t, func(w *world) {
		w.SetToken(secret, bareIdentity)
		w.set("other/hidden", 1)
		w.selection.TaskNamespace = "prod"
		w.forbidFalseAbsence("other/hidden")
		w.startAndSettle()
		w.expect(w.covers("other", false))
		for _, name := range []string{"prod/api", "default/web", "prod/new"} {
			w.set(name, 4)
			w.within(2*time.Second, w.has(name, 4))
		}

		w.SetToken(secret, nomadtest.Token{Identity: true, ReadJob: []string{"*"}})
		w.within(time.Minute, w.has("other/hidden", 1))
		w.expect(w.covers("any", true))
		w.pass(5 * time.Second)
		w.expectEvents("other/hidden")
		w.expectLog(`only the namespaces ["default" "prod"] are watched`, "Loaded", "now reads all namespaces")
	})
}

func TestIdentityThatLosesItsPolicyGoesOnByName(t *testing.T) {
	story(t, func(w *world) {
		w.SetToken(secret, nomadtest.Token{Identity: true, ReadJob: []string{"*"}})
		w.startAndSettle()
		w.SetToken(secret, bareIdentity)
		w.within(45*time.Second, w.covers("other", false))
		w.set("prod/api", 4)
		w.within(2*time.Second, w.has("prod/api", 4))
	})
}

func TestManyNamespacesByNameShareTheConnections(t *testing.T) {
	story(t, func(w *world) {
		w.SetToken(secret, bareIdentity)
		for _, letter := range "abcdefghijklmnop" {
			w.selection.Namespaces = append(w.selection.Namespaces, string(letter))
			w.set(string(letter)+"/web", 1)
		}
		w.startAndSettle()
		w.expectCost("all", 120, func() { w.pass(time.Minute) })
		w.set("p/web", 2)
		w.within(3*time.Second, w.has("p/web", 2))
	})
}

func TestPartialTokenDoesNotVouchForWhatItCannotSee(t *testing.T) {
	story(t, func(w *world) {
		w.SetToken(secret, readsDefault)
		w.forbidFalseAbsence("prod/api")
		w.startAndSettle()
		w.expect(w.covers("default", true))
		w.expectEvents("default/web")

		// The next list has the same index and another body.
		w.SetToken(secret, readsAll)
		w.within(45*time.Second, w.has("prod/api", 1))
		w.expectLog(`reads only the namespaces ["default"]`, "Loaded", "now reads all namespaces")
	})
}

func TestPolicyChangedDuringTheFirstListHidesNothing(t *testing.T) {
	for name, tokens := range map[string][2]nomadtest.Token{"widened": {readsDefault, readsAll}, "narrowed": {readsAll, readsDefault}} {
		for request := range int64(4) {
			t.Run(fmt.Sprint(name, " before request ", request+1), func(t *testing.T) {
				story(t, func(w *world) {
					w.SetToken(secret, tokens[0])
					var requests atomic.Int64
					w.agent.Intercept(func(*http.Request) http.Handler {
						if requests.Add(1) > request {
							w.SetToken(secret, tokens[1])
						}
						return nil
					})
					w.forbidFalseAbsence("prod/api")
					w.start()
					w.within(time.Second, w.has("default/web", 2))
					w.pass(time.Minute)
					w.expect(w.current)
				})
			})
		}
	}
}

func TestTokenForSomeNamespacesFollowsThemWithoutAStream(t *testing.T) {
	story(t, func(w *world) {
		w.SetToken(secret, nomadtest.Token{ReadJob: []string{"default", "prod"}})
		w.selection.Namespaces = []string{"default", "prod", "closed"}
		w.startAndSettle()
		w.expect(w.covers("closed", false))
		w.set("prod/api", 4)
		w.within(2*time.Second, w.has("prod/api", 4))
	})
}

func TestNamespaceThatTheTokenLosesKeepsItsServices(t *testing.T) {
	story(t, func(w *world) {
		w.SetToken(secret, readsAll)
		w.startAndSettle()
		w.SetToken(secret, readsDefault)
		w.within(45*time.Second, w.covers("prod", false))
		w.pass(20 * time.Minute)
		if api := w.delivered[parseKey("prod/api")]; api.Registrations.Len() != 1 || api.StaleSince.IsZero() {
			w.t.Errorf("prod/api is %+v, want it kept and stale", api)
		}
		w.expectEvents("default/web")

		w.set("prod/api", 0)
		w.SetToken(secret, readsAll)
		w.within(accessPeriod*3/2, w.covers("prod", true))
		w.expect(w.current)
		w.expectLog("Loaded", "reads only the namespaces", `denies the namespace "prod"`, "now reads all")
	})
}

func TestTokenThatLosesAnEmptyNamespaceStopsVouchingForIt(t *testing.T) {
	story(t, func(w *world) {
		w.set("prod/api", 0)
		w.SetToken(secret, readsAll)
		w.startAndSettle()
		w.SetToken(secret, readsDefault)
		w.pass(time.Minute)
		w.set("prod/api", 1)
		w.expect(w.covers("prod", false))
	})
}

func TestNamespacesThatDifferInCaseNeverMerge(t *testing.T) {
	rows := map[string]struct{ older, newer, served, ignored string }{
		"the lower-case one wins": {"Team", "team", "team", "Team"},
		"else the older one":      {"Team", "TEAM", "Team", "TEAM"},
	}
	for name, row := range rows {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				w.set(row.older+"/web", 1)
				w.set(row.newer+"/web", 1)
				w.start()
				w.pass(5 * time.Second)
				w.set(row.ignored+"/web", 2)
				w.set(row.served+"/web", 0) // Its names stay its own while it has no services.
				w.pass(20 * time.Minute)
				w.expect(w.has(row.ignored+"/web", 0))
				w.set(row.served+"/web", 3)
				w.expect(w.has(row.served+"/web", 3))
				w.expectLog(`Not serving the namespace "`+row.ignored+`"`, "Loaded")
			})
		})
	}
}

func TestNewLowerCaseNamespaceTakesOverWithoutMerging(t *testing.T) {
	running(t, func(w *world) {
		w.set("Team/web", 1)
		w.within(2*time.Second, w.has("Team/web", 1))
		w.pass(5 * time.Second)
		delete(w.history, parseKey("Team/web")) // It is about to go without having changed.
		w.observe = func() {
			if !w.delivered[parseKey("Team/web")].Gone() && !w.delivered[parseKey("team/db")].Gone() {
				w.t.Error("both namespaces are delivered")
			}
		}
		w.Set("team", "db", registry.Registration{})
		w.within(2*time.Second, w.has("team/db", 1))
	})
}

func TestEventForAnotherNamespaceDoesNotHideAChangeWatchedByName(t *testing.T) {
	story(t, func(w *world) {
		w.SetToken(secret, nomadtest.Token{Identity: true, ReadJob: []string{"prod"}})
		w.startAndSettle()
		w.set("default/web", 5)
		w.pass(100 * time.Millisecond)
		w.set("prod/api", 2)
		w.within(2*time.Second, w.current)
	})
}

func TestSavedServiceInADeniedNamespaceKeepsItsAge(t *testing.T) {
	story(t, func(w *world) {
		saved, key := time.Now().Add(-72*time.Hour), parseKey("prod/api")
		w.seed = registry.Dump{
			Status:   registry.Status{Loaded: true, Index: 2, StaleSince: saved},
			Services: []registry.Service{{Key: key, Registrations: registry.RegistrationsOf(registry.Registration{ID: "old", Address: "10.9.9.9"})}},
		}
		w.SetToken(secret, readsDefault)
		w.startAndSettle()
		w.expect(func() error {
			if since := w.delivered[key].StaleSince; !since.Equal(saved) {
				return fmt.Errorf("stale since %v, want %v", since, saved)
			}
			return nil
		})
	})
}
