package peers

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
)

// Each call is a handshake with one of the first few peers, and too many keep those from becoming hubs.
func TestAtSizeASearchEndsWhenAFewPeersKnowOfNoHub(t *testing.T) {
	story(t, 24, func(w *world) {
		w.registerAll()
		const missing = minHubs
		for _, h := range w.hosts[missing:] {
			h.start()
		}
		time.Sleep(minSearchPause/2 - time.Millisecond)
		if calls, most := w.network.dialCount(), len(w.hosts)*(missing+enoughWithoutHubs); calls == 0 || calls > most {
			w.t.Errorf("the first searches made %d calls, want at most %d", calls, most)
		}
	})
}

func TestAtSizeALoneHubOfLowRankCallsFewPeers(t *testing.T) {
	story(t, 24, func(w *world) {
		w.registerAll()
		last := w.hosts[len(w.hosts)-1]
		last.start()
		w.within(10*time.Second, w.areCurrent([]*host{last}))
		before := w.network.dialCount()
		time.Sleep(100 * time.Second)
		if calls := w.network.dialCount() - before; calls < 80 || calls > 202 {
			w.t.Errorf("it called %d times in 100 s, want one or two calls a second", calls)
		}
	})
}

func TestAtSizeSurplusHubsStopWhileTheOthersStillLoad(t *testing.T) {
	story(t, 12, func(w *world) {
		w.registerAll()
		for i := range 200 {
			w.set(fmt.Sprint("slow-", i), 1)
		}
		for i, h := range w.hosts {
			h.agent.Intercept(func(r *http.Request) http.Handler {
				if nomadtest.Endpoint(r) == "service" && !r.URL.Query().Has("choose") {
					time.Sleep(time.Second)
				}
				return nil
			})
			w.network.move(h.ip, i)
			h.start()
		}
		time.Sleep(10 * time.Second)
		if started := w.watchesStarted(); started != len(w.hosts) {
			w.t.Fatalf("%d peers watch Nomad, want all", started)
		}
		w.network.heal()
		w.within(15*time.Second, w.hubsAre(w.hosts[:3], w.hosts))
		if w.hosts[0].dump().Status.Loaded {
			w.t.Error("the load was too quick to show anything")
		}
		w.within(2*time.Minute, w.isSettled)
	})
}
