package peers

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// maxLag is how far a follower may fall behind.
	maxLag = 15 * time.Second
	// upstreamRate and upstreamBurst limit the bytes from one peer. No message counts for less than minMessageCost.
	upstreamRate   = 1 << 20
	upstreamBurst  = 4 * wire.MaxUpstream
	minMessageCost = 4 << 10
)

var errSteppedDown = status.Error(codes.Unavailable, "the peer is no longer a hub")

// session is a hub's end of the stream to a follower, or to another hub.
type session struct {
	*call
	hub      *hub
	peer     *wire.Peer
	audience audience
	began    time.Time
	// held has the nodes on which a follower came with verdicts. It is nil for one that does not tell.
	held map[string]bool

	batch batcher
	// cursor is the next entry to send.
	cursor atomic.Pointer[entry]
	// floors holds the clusters whose snapshot would be a step back, and due those whose snapshot waits
	// for its turn. snapshotAt holds, for the others, the offset in the send log at which it was taken.
	floors     map[*cluster]uint64
	due        []*cluster
	snapshotAt map[*cluster]int64

	// ping is the latest that is not yet answered, or 0.
	ping   atomic.Uint64
	pinged wait.Signal
}

func (h *hub) serveSession(c *call, hello *wire.Hello) error {
	s := &session{call: c, hub: h, peer: hello.GetPeer(), audience: otherHubs, began: time.Now(), pinged: wait.NewSignal()}
	s.batch = batcher{stream: c.stream, isOff: !hello.GetTakesBatches()}
	if !hello.GetHub() {
		s.audience, s.floors, s.snapshotAt = followers, map[*cluster]uint64{}, map[*cluster]int64{}
		for _, cluster := range h.clusters {
			s.floors[cluster] = hello.GetFloors()[cluster.Name]
		}
	}
	if held := hello.GetHeld(); held != nil && len(held.GetNodes()) <= maxHeld {
		s.held = map[string]bool{}
		for _, node := range held.GetNodes() {
			s.held[string(node)] = true
		}
	}
	greeting, err := h.join(s)
	if err != nil {
		return err
	}
	defer h.leave(s)
	var receiver sync.WaitGroup
	receiver.Go(s.receive) // It ends with the stream, which ends when we return.
	defer func() {
		if s.stream.Context().Err() != nil {
			receiver.Wait() // A bad message ends the stream before the receiver can name the fault.
		}
	}()

	for _, message := range greeting {
		err = s.batch.add(message)
		if err != nil {
			return err
		}
	}
	return s.send()
}

// join returns what the session must be told before the send log.
func (h *hub) join(s *session) ([]wire.Encoded, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.checkRoom(s.audience); err != nil {
		h.noteTurnedAway(s.peer)
		return nil, err
	}
	greeting := []wire.Encoded{wire.Encode(&wire.Downstream{Roster: h.roster})}
	if s.audience == followers {
		h.notePresence(s.peer, +1, &wire.Presence{Joined: []*wire.Peer{s.peer}})
		greeting = slices.AppendSeq(greeting, maps.Values(h.missing))
	} else {
		greeting = append(greeting, h.ownPresence())
		if s.peer.GetAddress() != "" {
			h.mesh.named[s.peer.GetAddress()] = true
		}
	}
	for key, held := range h.reports {
		if held.encoded != nil && (s.audience == followers || held.from != nil) && (!held.isEmpty || s.mayHold(key.node)) {
			greeting = append(greeting, held.encoded)
		}
	}
	h.sessions[s] = true
	s.cursor.Store(h.sendLog.next())
	if s.audience == otherHubs || len(h.sessions) == 1 {
		h.wake.Send()
	}
	return greeting, nil
}

func (h *hub) leave(s *session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sessions, s)
	if s.audience == otherHubs {
		return
	}
	h.notePresence(s.peer, -1, &wire.Presence{Left: []*wire.Peer{s.peer}})
	for _, c := range h.clusters {
		held := h.reports[reportKey{c, s.peer.GetNode()}]
		if held != nil && held.from == s.peer {
			held.from = nil // Its next hub speaks for it.
		}
	}
}

// notePresence counts a follower in or out. The caller holds mu.
func (h *hub) notePresence(peer *wire.Peer, delta int, news *wire.Presence) {
	h.presence.add(identify(peer), delta)
	h.presence.followers += delta
	h.passOn(item{message: wire.Encode(&wire.Downstream{Presence: news}), to: otherHubs})
}

// ownPresence lists this hub and its followers. The caller holds mu.
func (h *hub) ownPresence() wire.Encoded {
	peers := []*wire.Peer{h.self}
	for s := range h.sessions {
		if s.audience == followers {
			peers = append(peers, s.peer)
		}
	}
	return wire.Encode(&wire.Downstream{Presence: &wire.Presence{Joined: peers}})
}

// send passes on the send log, and each snapshot as soon as it is no step back for the follower.
func (s *session) send() error {
	for {
		grown := s.hub.sendLog.grown()
		err := s.catchUp()
		if err == nil {
			err = s.announceSnapshots()
		}
		if err != nil {
			return err
		}
		var turn chan<- struct{}
		var invitations <-chan *recipient
		if len(s.due) > 0 {
			turn, invitations = s.hub.snapshots, s.hub.invitations[s.due[0]]
		}
		select {
		case <-grown:
		case <-s.pinged:
		case turn <- struct{}{}:
			err = s.sendSnapshot(s.hub.startSnapshot(s.due[0]))
		case invitation := <-invitations:
			err = s.sendSnapshot(invitation)
		case <-s.stream.Context().Done():
			return nil
		case <-s.hub.done:
			return errSteppedDown
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) catchUp() error {
	ping := s.ping.Load()
	for e := s.cursor.Load(); e.next.Load() != nil; e = e.next.Load() {
		if s.wants(e) {
			err := s.batch.add(e.message)
			if err != nil {
				return err
			}
		}
		s.cursor.Store(e.next.Load())
	}
	return errors.Join(s.batch.flush(), s.pong(ping))
}

func (s *session) wants(e *entry) bool {
	if e.cluster == nil {
		return e.to&s.audience != 0 && (e.clears == "" || s.mayHold(e.clears))
	}
	at, hasSnapshot := s.snapshotAt[e.cluster]
	return hasSnapshot && e.offset >= at
}

func (s *session) mayHold(node string) bool { return s.held == nil || s.held[node] }

func (s *session) pong(ping uint64) error {
	if ping == 0 {
		return nil
	}
	s.ping.CompareAndSwap(ping, 0)
	return s.stream.SendMsg(&wire.Downstream{Pong: ping})
}

// announceSnapshots begins each that is no step back with an empty chunk. The follower then waits
// for its turn, and neither asks Nomad whether we are behind nor moves on.
func (s *session) announceSnapshots() error {
	for c, floor := range s.floors {
		if !reaches(c.status(), floor) {
			continue
		}
		delete(s.floors, c)
		s.due = append(s.due, c)
		err := s.stream.SendMsg(&wire.Downstream{Change: &wire.Change{Cluster: c.Name, Snapshot: true}})
		if err != nil {
			return err
		}
	}
	return nil
}

// reaches reports whether data of that status has every change up to the index.
func reaches(status registry.Status, index uint64) bool {
	return status.Loaded && status.Complete >= index
}

// receive reads what the peer sends, and drops it at the first fault.
func (s *session) receive() {
	budget := rate.NewLimiter(upstreamRate, upstreamBurst)
	var unanswered stopwatch
	for {
		message := &wire.Upstream{}
		err := s.stream.RecvMsg(message)
		if err == nil {
			err = s.take(message, budget, &unanswered)
		}
		if err != nil {
			if faultOf(err) != nil || errors.Is(err, errRetired) {
				s.drop(err)
			}
			return
		}
		s.silence.Reset(silenceLimit)
	}
}

// cost is what a message counts for against upstreamRate.
func cost(message *wire.Upstream) int { return max(proto.Size(message), minMessageCost) }

func (s *session) take(message *wire.Upstream, budget *rate.Limiter, unanswered *stopwatch) error {
	switch report, behind := message.GetReport(), s.hub.limits().behind; {
	case !s.conn.Trusted():
		return errRetired
	case !budget.AllowN(time.Now(), cost(message)):
		return faultf(faultTooMuch, "it sends more than %d MiB or %d messages a second", upstreamRate>>20, upstreamRate/minMessageCost)
	case s.hub.sendLog.next().offset-s.cursor.Load().offset > int64(behind):
		return faultf(faultSlow, "it is more than %.3g MiB behind", float64(behind)/(1<<20))
	case message.GetHello() != nil:
		return faultf(faultJunk, "it said hello twice")
	case report != nil:
		node := s.peer.GetNode()
		if node == "" || string(report.GetNode()) != node || string(report.GetBy()) != node {
			return faultf(faultJunk, "it sent verdicts for the node %.80q, which is not its own", report.GetNode())
		}
		return s.hub.takeReport(report, s.peer)
	case message.GetPing() != 0:
		isWaiting := !s.ping.CompareAndSwap(0, message.GetPing())
		if unanswered.held(isWaiting, maxLag-pingPeriod) {
			return faultf(faultSlow, "it is more than %s behind", maxLag)
		}
		s.pinged.Send()
	}
	return nil
}
