package peers

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const recordsShare = 1 << 20

// limit gives a host its shares. Call it before the host starts.
func (w *world) limit(h *host, peers int) {
	h.share, h.records = memory.Open(memory.Peers, peers, h), memory.Open(memory.Records, recordsShare, h)
	w.t.Cleanup(h.share.Close)
	w.t.Cleanup(h.records.Close)
}

// setLarge makes a service of about so many bytes.
func (w *world) setLarge(bytes int) {
	instances := make([]registry.Registration, bytes/1500)
	for i := range instances {
		instances[i] = registry.Registration{Address: "10.1.0.1", Port: 80, Tags: []string{"dns.health=ignore", fmt.Sprint(i, "=", strings.Repeat("x", 1000))}}
	}
	w.change(func() { w.nomad.Set("default", "large", instances...) })
}

func (w *world) watching() []*host {
	return slices.DeleteFunc(w.live(), func(h *host) bool { return !h.group.Watching() })
}

func TestAtSizeFullHubsAreJoinedByMoreUntilThereIsRoomAgain(t *testing.T) {
	story(t, 20, func(w *world) {
		for _, h := range w.hosts {
			w.limit(h, 2*4*sessionSize)
		}
		w.startAll()
		w.setLarge(recordsShare - recordsShare/32)
		time.Sleep(40 * time.Second)
		watches := w.watchesStarted()
		w.set("web", 5)
		w.within(2*time.Second, w.areCurrent(w.hosts), w.logged("this hub takes no more than"))
		time.Sleep(20 * time.Second)
		if hubs := w.watching(); len(hubs) <= minHubs || len(hubs) > len(w.hosts)/2 || w.watchesStarted() != watches {
			w.t.Errorf("the hubs are %v, and %d more watches were started", hubs, w.watchesStarted()-watches)
		}
		if first := slices.DeleteFunc(w.live(), func(h *host) bool { return !h.group.AmongFirstHubs(3) }); len(first) != 3 {
			w.t.Errorf("the first three hubs are %v", first)
		}
		for _, h := range w.watching() {
			if followers := h.group.Status().Followers; followers > h.group.limits().followers {
				w.t.Errorf("%s has %d followers", h, followers)
			}
		}
		w.setLarge(0)
		w.within(time.Minute, w.isSettled)
	})
}

func TestAtSizeAFollowerWithTooLittleMemoryForTheHubsRecordsWatchesNomadItself(t *testing.T) {
	story(t, 5, func(w *world) {
		small := w.hosts[4]
		w.limit(small, 4<<20)
		w.startAll()
		w.setLarge(2 << 20)
		w.within(15*time.Second, w.logged("the hub's records do not fit"), w.areCurrent(w.hosts))
		watches := w.watchesStarted()
		time.Sleep(stayDelay / 2)
		if !small.group.Watching() || w.watchesStarted() != watches {
			w.t.Errorf("it has %v, and %d more watches were started", small.group.Status(), w.watchesStarted()-watches)
		}
		w.setLarge(0)
		w.within(stayDelay, w.isSettled)
	})
}

func TestAFollowerWaitsItsTurnForASnapshotAndLeavesNomadAlone(t *testing.T) {
	running(t, 4, func(w *world) {
		follower := w.hosts[3]
		follower.save()
		follower.kill()
		var turns []chan struct{}
		for _, h := range w.hosts[:minHubs] {
			turn := h.group.hub.Load().snapshots
			for range cap(turn) {
				turn <- struct{}{}
			}
			turns = append(turns, turn)
		}
		follower.start()
		time.Sleep(time.Second)
		requests, dials := follower.requests(), w.network.dialCount()
		time.Sleep(time.Minute)
		if follower.requests() != requests || w.network.dialCount() != dials || isCurrent(follower.dump().Status) {
			w.t.Errorf("it made %d requests and %d calls, and has %+v", follower.requests()-requests, w.network.dialCount()-dials, follower.dump().Status)
		}
		for _, turn := range turns {
			<-turn
		}
		w.within(time.Second, w.isSettled)
	})
}

// slowStream takes longer over a chunk than a follower bears silence, and less than maxLag.
type slowStream struct{ grpc.ServerStream }

func (slowStream) SendMsg(any) error {
	time.Sleep(2 * silenceLimit)
	return nil
}

// readSlowly starts a snapshot with a turn that the test has taken, and tells how it ends.
func readSlowly(h *hub) <-chan error {
	s := &session{call: &call{stream: slowStream{}}, due: []*cluster{h.home()}, snapshotAt: map[*cluster]int64{}}
	r, end := h.startSnapshot(h.home()), make(chan error, 1)
	go func() { end <- s.sendSnapshot(r) }()
	return end
}

func TestFollowersThatWaitShareASnapshotAndOutlastOneThatIsSlow(t *testing.T) {
	running(t, 7, func(w *world) {
		followers := w.hosts[minHubs:]
		for _, h := range followers {
			h.kill()
		}
		var hubs []*hub
		for _, h := range w.hosts[:minHubs] {
			hubs = append(hubs, h.group.hub.Load())
			for turns := h.group.hub.Load().snapshots; len(turns) < cap(turns); {
				turns <- struct{}{}
			}
		}
		for _, h := range followers {
			h.start()
		}
		time.Sleep(5 * time.Second)
		w.setLarge(200 << 10)
		time.Sleep(time.Second)
		synctest.Wait() // A session that is answering a ping would miss its invitation.
		dials := w.network.dialCount()
		var ends []<-chan error
		for _, h := range hubs {
			ends = append(ends, readSlowly(h))
			<-h.snapshots // A turn of their own would now be free.
		}
		synctest.Wait()
		w.set("meanwhile", 1)
		time.Sleep(2 * silenceLimit)
		for _, h := range followers {
			if h.dump().Status.Loaded || h.group.Status().Role != Follower {
				w.t.Errorf("%s has %v and %+v, want that it waits", h, h.group.Status(), h.dump().Status)
			}
		}
		if w.network.dialCount() != dials {
			w.t.Error("a follower has left its hub")
		}
		w.within(maxLag-2*silenceLimit+time.Second, w.isSettled)
		for i := range hubs {
			isShared, err := w.hosts[i].group.Status().Followers > 0, <-ends[i]
			if fault := faultOf(err); isShared != (fault != nil && fault.fault == faultSlow) {
				w.t.Errorf("the slow one ends with %v; shared: %t", err, isShared)
			}
		}
		hubs[0].snapshots <- struct{}{}
		if err := <-readSlowly(hubs[0]); err != nil {
			w.t.Errorf("a slow one that is alone ends with %v", err)
		}
	})
}

func TestVerdictsThatAHubCannotHoldStillReachItsFollowers(t *testing.T) {
	story(t, 4, func(w *world) {
		for _, h := range w.hosts {
			w.limit(h, 2<<20)
		}
		w.startAll()
		follower := w.hosts[3]
		follower.checker.pad(registry.Verdict{ID: strings.Repeat("a", 500<<10)})
		follower.fail("failing")
		w.within(2*checkInterval, w.allKnow(follower.node, "failing"), w.logged("do not learn the verdicts on node"))
		for _, h := range w.watching() {
			hub := h.group.hub.Load()
			hub.mu.Lock()
			if hub.reportBytes <= 0 || hub.reportBytes > hub.limits().reports {
				w.t.Errorf("%s holds %d bytes of reports", h, hub.reportBytes)
			}
			hub.mu.Unlock()
		}
	})
}
