package watch

import (
	"net/http"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
)

func TestServerReplayingItsLogIsNotBelieved(t *testing.T) {
	rows := map[string]struct{ partial, knowsLeader, fromTheStart bool }{
		"empty":                           {},
		"empty, with a leader":            {knowsLeader: true},
		"partial, with a leader":          {partial: true, knowsLeader: true},
		"empty at our start":              {knowsLeader: true, fromTheStart: true},
		"partial at our start, no leader": {partial: true, fromTheStart: true},
	}
	for name, row := range rows {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				state := nomadtest.EmptySnapshot()
				if row.partial {
					state = w.Snapshot()
				}
				w.set("default/cache", 1)
				w.forbidFalseAbsence("default/cache")
				if row.fromTheStart {
					w.agent.Lag(state, row.knowsLeader)
				}
				w.startAndSettle()
				w.agent.Lag(state, row.knowsLeader)
				w.pass(2 * time.Minute)
				w.changeSilently("default/web")
				w.within(25*time.Second, w.current)
				w.expectLog("Loaded")
			})
		})
	}
}

func TestServerThatDoesNotKnowTheTokenYetIsNoOutage(t *testing.T) {
	running(t, func(w *world) {
		w.agent.Intercept(func(r *http.Request) http.Handler {
			if r.URL.Query().Has("stale") {
				return nomadtest.Fail(http.StatusForbidden, "Permission denied")
			}
			return nil
		})
		w.pass(time.Minute)
		w.set("default/web", 5)
		w.expect(w.current)
		w.expectLog("Loaded")
	})
}

func TestRestoredSnapshotIsFollowed(t *testing.T) {
	rows := map[string]struct {
		after func(w *world)
		limit time.Duration
	}{
		// A query blocked at the higher index sees nothing until its wait ends.
		"and nothing else":          {func(*world) {}, listWait + 2*time.Second},
		"and a write that hides it": {func(w *world) { w.set("default/other", 1) }, 2 * time.Second},
	}
	for name, row := range rows {
		t.Run(name, func(t *testing.T) {
			running(t, func(w *world) {
				snapshot := w.Snapshot()
				w.set("default/web", 5)
				w.set("default/db", 0)
				w.set("default/cache", 1)
				w.pass(5 * time.Second)
				w.change(func() { w.Restore(snapshot) })
				row.after(w)
				w.within(row.limit, w.current)
				w.pass(5 * time.Second)
				w.expectEvents("default/web")
			})
		})
	}
}

func TestFreshClusterOnTheSameAddressIsFollowed(t *testing.T) {
	rows := map[string]func(w *world){
		"empty":                               func(*world) {},
		"at a lower index":                    func(w *world) { w.set("default/web", 1) },
		"at the same index, with other names": func(w *world) { w.set("a/a", 1); w.set("b/b", 1); w.set("c/c", 1) },
		"at the same index, with the same":    (*world).populate,
		"at a higher index":                   func(w *world) { w.populate(); w.populate() },
	}
	for name, fill := range rows {
		t.Run(name, func(t *testing.T) {
			running(t, func(w *world) {
				w.agent.SetDown(true)
				w.pass(time.Minute)
				w.change(w.Wipe)
				fill(w)
				w.agent.SetDown(false)
				w.within(5*time.Second, w.current)
				w.pass(5 * time.Second)
				w.expectEvents("default/web")
			})
		})
	}
}

func TestFreshClusterIsNoticedThoughOnlyTheStreamBroke(t *testing.T) {
	running(t, func(w *world) {
		w.change(w.Wipe)
		w.populate()
		w.within(45*time.Second, w.current)
	})
}

func TestChangeBetweenTwoWaitsByNameIsNotMissed(t *testing.T) {
	// A list of one namespace sleeps through a change in another, times out with its
	// old index, and only the next one tells.
	story(t, func(w *world) {
		w.SetToken(secret, bareIdentity)
		w.startAndSettle()
		w.set("prod/api", 2)
		w.pass(namedWait - 5*time.Second)
		w.set("default/web", 5)
		w.within(2*time.Second, w.current)
	})
}
