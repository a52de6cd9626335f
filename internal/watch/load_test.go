package watch

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
)

// Every node meets the same fault at the same time, so a small one must not cost a resync.

// failOnce fails the next request to an endpoint as an agent does for a dead server.
func (w *world) failOnce(endpoint string) {
	var done atomic.Bool
	w.agent.Intercept(func(r *http.Request) http.Handler {
		if nomadtest.Endpoint(r) == endpoint && !done.Swap(true) {
			return nomadtest.Fail(http.StatusInternalServerError, "rpc error: EOF")
		}
		return nil
	})
}

func crowded(t *testing.T, tell func(w *world)) {
	t.Helper()
	story(t, func(w *world) {
		w.Fill(100, 1)
		w.startAndSettle()
		tell(w)
		w.within(10*time.Second, w.current)
	})
}

func (w *world) keepChangingWeb(times int, gap time.Duration) {
	for i := range times {
		w.set("default/web", 1+i%3)
		w.pass(gap)
	}
}

func TestFailedListCostsNoResyncIfEveryChangeHadAnEvent(t *testing.T) {
	crowded(t, func(w *world) {
		w.keepChangingWeb(1, time.Minute)
		w.expectCost("service", 1, func() {
			w.failOnce("list")
			w.pass(time.Minute)
		})
	})
}

func TestOneFailedSubscriptionIsNoRefusal(t *testing.T) {
	crowded(t, func(w *world) {
		w.expectCost("service", 25, func() {
			w.failOnce("events")
			w.EndStreams()
			w.pass(time.Second)
			w.keepChangingWeb(20, 2*time.Second)
		})
		w.expectLog("Loaded")
	})
}

func TestChangeWithoutAnEventCostsOneResyncHoweverOftenItHappens(t *testing.T) {
	crowded(t, func(w *world) {
		for range 12 {
			w.expectCost("service", 103, func() {
				w.changeSilently("default/db")
				w.within(3*time.Second, w.current)
				w.pass(2 * time.Second)
			})
			w.expectEvents("default/web")
		}
	})
}

func TestFailingServiceKeepsToItsBackoffHoweverOftenItChanges(t *testing.T) {
	running(t, func(w *world) {
		w.agent.Intercept(nomadtest.Under("/v1/service/web", nomadtest.Oversize))
		w.expectCost("service", 15, func() { w.keepChangingWeb(600, 100*time.Millisecond) })
	})
}

func TestFailingServiceDoesNotDriveTheWatchFromItsAgent(t *testing.T) {
	story(t, func(w *world) {
		w.addAgent().SetDown(true)
		w.startAndSettle()
		w.agent.Intercept(nomadtest.Under("/v1/service/web", nomadtest.CutOff))
		w.keepChangingWeb(1, time.Minute)
		for range 30 {
			w.expectCost("list", 2, func() {
				w.set("default/db", 2)
				w.pass(5 * time.Second)
			})
			w.expect(func() error {
				if !w.status.StaleSince.IsZero() {
					return fmt.Errorf("the status is %+v", w.status)
				}
				return nil
			})
		}
	})
}

func TestRestoreDuringAResyncIsNoticedAtOnce(t *testing.T) {
	story(t, func(w *world) {
		w.Fill(1000, 1)
		earlier := w.Snapshot()
		w.set("default/web", 4)
		w.startAndSettle()
		w.agent.Intercept(func(r *http.Request) http.Handler {
			if time.Sleep(time.Millisecond); nomadtest.Endpoint(r) == "list" {
				time.Sleep(8 * time.Millisecond)
			}
			return nil
		})
		w.changeSilently("default/db")
		w.pass(eventGrace + 50*time.Millisecond)
		w.change(func() { w.Restore(earlier) })
		w.within(5*time.Second, w.current)
	})
}
