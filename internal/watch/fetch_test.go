package watch

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
)

func TestFewSpareConnectionsSlowAResyncButDoNotFillTheLog(t *testing.T) {
	story(t, func(w *world) {
		w.Fill(200, 1)
		w.startAndSettle()
		w.agent.Intercept(func(*http.Request) http.Handler {
			time.Sleep(time.Millisecond) // So that requests overlap.
			return nil
		})
		w.agent.LimitConnections(3)
		w.changeSilently("default/web")
		w.pass(2 * time.Second)
		w.within(20*time.Second, w.current)
		if len(w.log) > 5 {
			w.t.Errorf("the log has %d lines", len(w.log))
		}
	})
}

func TestFetchesThatAllFailAreAnOutage(t *testing.T) {
	running(t, func(w *world) {
		w.agent.Intercept(nomadtest.Under("/v1/service/", nomadtest.Throttle))
		w.changeSilently("default/web")
		w.within(2*time.Second, w.troubled("Nomad limits connections"))
		w.pass(time.Minute)
		w.expectCost("service", 100, func() { w.pass(time.Minute) })
		w.agent.Intercept(nil)
		w.within(10*time.Second, w.current)
		w.expectLog("Loaded", "Nomad limits connections", "Following Nomad again")
	})
}

func TestServiceThatCannotBeReadHurtsOnlyItself(t *testing.T) {
	replies := map[string]http.Handler{
		"above the size limit": nomadtest.Oversize,
		"cut off":              nomadtest.CutOff,
		"not JSON":             nomadtest.Body("[{"),
		"of another service":   nomadtest.Body(`[{"ServiceName": "db", "Namespace": "default"}]`),
		"500":                  nomadtest.Fail(500, "rpc error"),
	}
	for name, reply := range replies {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				// "web" was read before it went bad, and "web2" never is.
				w.set("default/web2", 1)
				w.agent.Intercept(nomadtest.Under("/v1/service/web2", reply))
				w.start()
				w.within(time.Second, w.has("default/web", 2))
				w.agent.Intercept(nomadtest.Under("/v1/service/web", reply))
				w.set("default/web", 5)
				w.pass(10 * time.Minute)
				w.set("default/db", 5)
				w.expect(w.has("default/db", 5))
				w.expect(func() error {
					web, web2 := w.delivered[parseKey("default/web")], w.delivered[parseKey("default/web2")]
					if web.Registrations.Len() != 2 || web.StaleSince.IsZero() || !web2.Unread || w.status.Age() > 0 {
						return fmt.Errorf("web is %+v and web2 %+v, want them stale and unread, and the rest current", web, web2)
					}
					return nil
				})
				w.agent.Intercept(nil)
				w.within(time.Minute, w.current)
				w.expectLog(`Cannot read the service "web2"`, "Loaded")
			})
		})
	}
}

func TestFetchesThatFailOnAndOffAreOneOutage(t *testing.T) {
	story(t, func(w *world) {
		w.Fill(200, 1)
		w.startAndSettle()
		var requests atomic.Int64
		w.agent.Intercept(func(r *http.Request) http.Handler {
			if time.Sleep(time.Millisecond); nomadtest.Endpoint(r) == "service" && requests.Add(1)%20 < 10 {
				return nomadtest.Throttle
			}
			return nil
		})
		w.changeSilently("default/web")
		w.pass(2 * time.Second)
		w.within(time.Minute, w.current)
		w.expectOneOutage()
	})
}

// expectOneOutage leaves aside the services that were unlucky in all their tries.
func (w *world) expectOneOutage() {
	w.t.Helper()
	w.change(func() {
		w.log = slices.DeleteFunc(w.log, func(line string) bool { return strings.Contains(line, "Cannot read the service") })
	})
	w.expectLog("Loaded", "Nomad limits connections", "Following Nomad again")
}

func TestSeveralServicesThatFailAreNoOutageForTheRest(t *testing.T) {
	story(t, func(w *world) {
		w.Fill(10, 1)
		w.agent.Intercept(nomadtest.Under("/v1/service/svc-", nomadtest.CutOff))
		w.start()
		w.within(10*time.Second, w.has("default/web", 2))
		w.pass(time.Minute)
		lines := len(w.log)
		for range 10 {
			w.set("default/web", 5)
			w.pass(time.Minute)
			w.set("default/web", 1)
			w.expect(w.has("default/web", 1))
		}
		if len(w.log) > lines || w.status.Age() > 0 {
			w.t.Error("want the status current and the log quiet")
		}
	})
}

func TestANamespaceWithManyChangesDoesNotHoldUpAnother(t *testing.T) {
	story(t, func(w *world) {
		w.CreateNamespace("busy")
		w.startAndSettle()
		w.agent.Intercept(func(r *http.Request) http.Handler {
			if r.URL.Query().Get("namespace") == "busy" {
				time.Sleep(100 * time.Millisecond)
			}
			return nil
		})
		w.fill("busy", 400, 1)
		w.pass(time.Second)
		w.set("default/web", 7)
		w.within(time.Second, w.has("default/web", 7))
	})
}
