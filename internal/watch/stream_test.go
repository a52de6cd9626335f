package watch

import (
	"net/http"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
)

// changeSilently alters an instance and nothing that a list shows.
func (w *world) changeSilently(name string) {
	w.SetStream(nomadtest.StreamLosesEvents)
	w.set(name, 2)
	w.SetStream(nomadtest.StreamWorks)
}

func TestEventOfAnyTypeCausesAFetch(t *testing.T) {
	running(t, func(w *world) {
		w.SetStream(nomadtest.StreamMislabels)
		w.set("default/web", 0)
		w.expect(w.current)
	})
}

func TestIndexThatMovesWithoutAnEventBringsAResync(t *testing.T) {
	running(t, func(w *world) {
		w.changeSilently("default/web")
		w.within(2*time.Second, w.current)
		w.pass(5 * time.Second)
		w.expectEvents("default/db")
		w.expectLog("Loaded")
	})
}

func TestLostEventHiddenByALaterOneIsResyncedWithinTenMinutes(t *testing.T) {
	running(t, func(w *world) {
		w.changeSilently("default/db")
		w.set("default/web", 1)
		w.within(10*time.Minute, w.has("default/db", 2))
		w.pass(10 * time.Minute)
		w.expectCost("service", 0, func() { w.pass(time.Hour) })
	})
}

func TestNamespaceCreatedAfterSubscribingGetsEvents(t *testing.T) {
	running(t, func(w *world) {
		w.set("late/web", 1)
		w.set("default/web", 1) // Its event accounts for the list's index.
		w.within(2*time.Second, w.current)
		w.pass(5 * time.Second)
		w.expectEvents("late/web")
	})
}

func TestGapBeyondTheEventBufferIsResynced(t *testing.T) {
	running(t, func(w *world) {
		// After two changes the list rests, and the new stream's events come first.
		for range 2 {
			w.set("default/web", 1)
			w.pass(350 * time.Millisecond)
		}
		w.EndStreams()
		w.set("default/db", 2)
		for range 150 {
			w.set("default/web", 1)
		}
		w.within(2*time.Second, w.current)
		w.expectLog("Loaded")
	})
}

func TestStreamThatMissedNothingCostsNoResync(t *testing.T) {
	running(t, func(w *world) {
		w.set("default/db", 0)
		w.pass(5 * time.Second)
		w.expectCost("service", 1, func() {
			w.EndStreams() // The next one redelivers the last event.
			w.pass(5 * time.Second)
		})
		w.expectEvents("default/web")
	})
}

func TestStreamClosedAgainAndAgainInABurstLosesNothing(t *testing.T) {
	story(t, func(w *world) {
		w.Fill(60, 1)
		w.startAndSettle()
		for key := range w.Services() {
			if key.Service != "web" {
				w.EndStreams()
				w.set(key.Namespace+"/"+key.Service, 0)
				w.pass(50 * time.Millisecond)
			}
		}
		w.within(1500*time.Millisecond, w.current)
		w.expectLog("Loaded")
	})
}

func TestWatchIsCorrectWithoutAStream(t *testing.T) {
	refusals := map[string]http.Handler{
		"200 and silence": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}),
		"500":                         nomadtest.Fail(http.StatusInternalServerError, "EventBroker not configured"),
		"403":                         nomadtest.Fail(http.StatusForbidden, "Permission denied"),
		"a line that is not JSON":     nomadtest.Body("subscription closed by server, client should resubscribe\n"),
		"an end before any heartbeat": nomadtest.Body(""),
	}
	for name, refusal := range refusals {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				w.agent.Intercept(nomadtest.Under("/v1/event/", refusal))
				w.startAndSettle()
				for range 5 {
					w.set("default/web", 2)
					w.within(2*time.Second, w.current)
					w.pass(time.Minute)
				}
				w.agent.Intercept(nil)
				w.pass(90 * time.Second)
				w.expectEvents("default/web")
				w.expectLog("Loaded", "No event stream", "The event stream works again")
			})
		})
	}
}

func TestOutageThatTheStreamMeetsFirstIsNotBlamedOnIt(t *testing.T) {
	running(t, func(w *world) {
		everywhere(nomadtest.Fail(http.StatusInternalServerError, "rpc error: EOF"))(w)
		w.EndStreams()
		w.pass(time.Minute)
		w.heal(w.agent)
		w.pass(10 * time.Second)
		w.expectEvents("default/web")
		w.expectLog("Loaded", "Nomad reports an error", "Following Nomad again")
	})
}

func TestStreamThatEndsAtOnceIsNotHammered(t *testing.T) {
	running(t, func(w *world) {
		w.agent.Intercept(nomadtest.Under("/v1/event/", nomadtest.Body("{}\n")))
		w.EndStreams()
		w.pass(time.Minute)
		w.expectCost("events", 4, func() { w.pass(time.Minute) })
		w.set("default/web", 2)
		w.within(2*time.Second, w.current)
	})
}

func TestStreamThatFallsSilentIsReplacedWithin45Seconds(t *testing.T) {
	running(t, func(w *world) {
		w.Restore(w.Snapshot()) // It changes nothing but the fate of the stream.
		w.pass(45 * time.Second)
		w.expectEvents("default/web")
		w.expectLog("Loaded")
	})
}

func TestEventAheadOfTheServerIsFetchedFromTheLeader(t *testing.T) {
	running(t, func(w *world) {
		w.agent.Lag(w.Snapshot(), true)
		w.set("default/web", 5)
		w.expect(w.current)
	})
}
