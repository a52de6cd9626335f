package peers

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// linkGap is the least time between two attempts to link to one address.
const linkGap = time.Second

// mesh is a hub's links to the other hubs. Each hub calls each other one, and gets from
// it the state of that hub and what it has at first hand from its followers.
type mesh struct {
	// linked holds what the hubs say of themselves.
	linked map[string]*wire.Hub
	// named holds the addresses that somebody has called a hub, until they are tried.
	named map[string]bool
	// rosters holds the hubs that each linked hub is linked to.
	rosters map[string][]*wire.Hub
	// busy holds the addresses that are linked, or are being tried, or were a moment ago.
	busy       map[string]bool
	searchedAt time.Time
}

func newMesh() mesh {
	return mesh{linked: map[string]*wire.Hub{}, named: map[string]bool{}, rosters: map[string][]*wire.Hub{}, busy: map[string]bool{}}
}

func (m *mesh) want(hubs []*wire.Hub) {
	for _, h := range hubs {
		m.named[h.GetAddress()] = true
	}
}

// addressesToLink returns whom to call now: the other hubs, and the peers that outrank this
// one, which is how the two sides of a partition find each other again.
func (h *hub) addressesToLink(place position) []string {
	// After a fault every peer may be a hub, and they must not all link to each other.
	if h.secrets.IDs() == "" || place.workingAbove >= place.needed {
		return nil
	}
	ranking, _ := h.directory.rankings()
	h.mu.Lock()
	defer h.mu.Unlock()
	m := &h.mesh
	if time.Since(m.searchedAt) >= max(linkGap, place.turn()) {
		m.searchedAt = time.Now()
		for s := range h.sessions {
			if s.audience == otherHubs && s.peer.GetAddress() != "" {
				m.named[s.peer.GetAddress()] = true
			}
		}
		for _, roster := range m.rosters {
			m.want(roster)
		}
		candidates := pick(ranking.members()[:min(place.rank, ranking.size())], place.hubs)
		if place.place() > standbys && len(candidates) > 0 {
			// There may be thousands so far down, and the first peers must shake hands with them all.
			candidates = []member{candidates[0], candidates[rand.IntN(len(candidates))]}
		}
		for _, above := range candidates {
			m.named[above.address] = true // If it is busy, it is called as soon as that ends.
		}
	}
	return m.takeNamed(h.self.GetAddress(), place.hubs+standbys, func(address string) bool {
		rank, _, isRanked := ranking.find(address)
		return isRanked && rank < place.rank
	})
}

// takeNamed returns the named addresses to call, and marks them as busy. Of those that
// do not outrank this hub, at most maxBelow are busy at a time.
func (m *mesh) takeNamed(self string, maxBelow int, outranks func(address string) bool) (addresses []string) {
	below := 0
	for address := range m.busy {
		if !outranks(address) {
			below++
		}
	}
	for address := range m.named {
		if m.busy[address] {
			continue
		}
		delete(m.named, address)
		if address == self || !outranks(address) && below >= maxBelow {
			continue
		}
		if !outranks(address) {
			below++
		}
		m.busy[address] = true
		addresses = append(addresses, address)
	}
	return addresses
}

// linkTo holds a link to another hub for as long as it lasts.
func (h *hub) linkTo(ctx context.Context, address string) {
	hello, heard := h.hello(), peerCounts{}
	hello.Hub = true
	l := &link{group: h.Group, address: address, hello: hello, began: time.Now()}
	l.receive = func(message *wire.Downstream) error { return h.receiveFromHub(address, heard, message) }
	h.noteEnd(address, l.run(ctx))

	h.mu.Lock()
	delete(h.mesh.linked, address)
	delete(h.mesh.rosters, address)
	for peer, count := range heard {
		h.presence.add(peer, -count)
	}
	h.mu.Unlock()
	h.wake.Send()

	wait.Sleep(ctx, time.Until(l.began.Add(linkGap)))
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.mesh.busy, address)
}

// receiveFromHub keeps in heard the peers that the other hub hears.
func (h *hub) receiveFromHub(address string, heard peerCounts, message *wire.Downstream) error {
	if message.GetReport() != nil {
		return h.takeReport(message.GetReport(), nil)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if message.GetRoster() != nil {
		hubs := message.GetRoster().GetHubs()
		h.mesh.linked[address], h.mesh.rosters[address] = findHub(hubs, address), hubs
		h.mesh.want(hubs)
		h.wake.Send()
	}
	for _, joined := range message.GetPresence().GetJoined() {
		heard.add(identify(joined), +1)
		h.presence.add(identify(joined), +1)
	}
	for _, left := range message.GetPresence().GetLeft() {
		if heard[identify(left)] > 0 {
			heard.add(identify(left), -1)
			h.presence.add(identify(left), -1)
		}
	}
	if len(heard) > maxSessions+1 {
		return faultf(faultTooMuch, "it names more than %d followers", maxSessions)
	}
	return nil
}
