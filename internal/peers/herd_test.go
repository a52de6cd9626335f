package peers

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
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

// When thousands start at once, the first three hubs are full long before the others are there.
func TestAtSizePeersThatFullHubsTurnAwayLeaveNomadAloneForAWhile(t *testing.T) {
	story(t, sampleSize+26, func(w *world) {
		w.registerAll()
		unranked := w.hosts[sampleSize:]
		for _, h := range slices.Concat(w.hosts[:minHubs], unranked) {
			w.limit(h, sessionSize)
			h.start()
		}
		time.Sleep(queueDelay - time.Second)
		if w.areCurrent(unranked)() == nil {
			w.t.Fatal("the hubs have room for all")
		}
		for _, h := range unranked {
			if h.requests() != 1 {
				w.t.Errorf("%s made the requests %v, want one for the peers", h, h.agent.Requests())
			}
		}
		w.within((queueDelay+queueSpread)*11/10+2*maxSearchPause, w.areCurrent(unranked))
	})
}

func TestAtSizeOnePeerThatFullHubsTurnAwayDoesNotWaitWithNoData(t *testing.T) {
	story(t, sampleSize+19, func(w *world) {
		w.registerAll()
		last := w.hosts[len(w.hosts)-1]
		for i, h := range slices.Concat(w.hosts[:minHubs], w.hosts[sampleSize:]) {
			if h == last {
				time.Sleep(queueDelay + time.Second) // The hubs forget whom they have turned away.
			}
			w.limit(h, sessionSize)
			h.start()
			if i >= minHubs {
				w.within(queueDelay-time.Second, w.areCurrent([]*host{h}))
			}
		}
		if w.watchesStarted() == minHubs {
			w.t.Error("the hubs have room for all")
		}
	})
}

func TestReportsThatPileUpGoOutTogetherToAFollowerThatTakesBatches(t *testing.T) {
	const nodes = 1000
	for _, takesBatches := range []bool{true, false} {
		t.Run(fmt.Sprint(takesBatches), func(t *testing.T) {
			running(t, 1, func(w *world) {
				hub := w.hosts[0]
				for node := range nodes {
					hub.tell(fmt.Sprint("other-", node), "alive")
				}
				conn, err := hub.group.connect(context.Background(), hub.address())
				if err != nil {
					w.t.Fatal(err)
				}
				defer conn.close()
				feed, err := wire.Follow(context.Background(), conn.ClientConn)
				if err != nil {
					w.t.Fatal(err)
				}
				hello := hub.group.hello()
				hello.Peer, hello.TakesBatches = &wire.Peer{}, takesBatches
				_ = feed.Send(&wire.Upstream{Hello: hello})

				messages, reported := 0, map[string]bool{}
				for ; len(reported) < nodes; messages++ {
					received, err := feed.Recv()
					if err != nil || !takesBatches && received.GetBatch() != nil {
						w.t.Fatalf("after %d reports came %v, %v", len(reported), received, err)
					}
					for _, message := range wire.Unbatch(received) {
						if report := message.GetReport(); report != nil {
							reported[string(report.GetNode())] = true
						}
					}
				}
				if takesBatches && messages > nodes/50 {
					w.t.Errorf("%d reports took %d messages", nodes, messages)
				}
			})
		})
	}
}
