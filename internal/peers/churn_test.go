package peers

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
)

func TestAtSizeAFollowerChangesHubsWhileTheWatchesNeverRest(t *testing.T) {
	for name, c := range map[string]struct {
		hasEvents    bool
		gap, latency time.Duration
	}{
		"with events":    {true, 10 * time.Millisecond, 25 * time.Millisecond},
		"without events": {false, 300 * time.Millisecond, 100 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, 5, func(w *world) {
				const services = 100
				for i := range services {
					w.set(fmt.Sprint("svc-", i), 1)
				}
				for _, h := range w.hosts {
					h.agent.Intercept(func(r *http.Request) http.Handler {
						switch endpoint := nomadtest.Endpoint(r); {
						case endpoint == "events" && !c.hasEvents:
							return nomadtest.Fail(http.StatusForbidden, "Permission denied")
						case endpoint == "service":
							time.Sleep(c.latency)
						}
						return nil
					})
				}
				w.startAll()
				changes, follower := 0, w.hosts[4]
				churn := func(duration time.Duration) {
					for end := time.Now().Add(duration); time.Now().Before(end); changes++ {
						w.set(fmt.Sprint("svc-", changes%services), 2+changes/services%2)
						time.Sleep(c.gap)
					}
				}
				churn(3 * time.Second)
				w.change(func() { follower.watches = 0 }) // It may have stood in for a hub that was slow to start.
				w.hosts[slices.IndexFunc(w.hosts, func(h *host) bool { return h.address() == follower.group.Status().Hub })].kill()
				churn(15 * time.Second)
				var watches int
				w.change(func() { watches = follower.watches })
				if status := follower.dump().Status; !isCurrent(status) || follower.group.Status().Role != Follower || watches > 0 {
					w.t.Errorf("it has %v and %+v, and has watched Nomad %d times", follower.group.Status(), status, watches)
				}
			})
		})
	}
}
