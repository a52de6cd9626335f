package peers

import (
	"maps"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

// What each thing takes of a hub's memory, at most.
const (
	sessionSize   = 80 << 10
	handshakeSize = 48 << 10
	snapshotSize  = 256 << 10
	// heldReportSize is besides the report's own bytes.
	heldReportSize = 300
)

// These hold however much memory there is.
const (
	maxSessions   = 20000
	maxHandshakes = 1024
	maxSnapshots  = 16
	maxBehind     = 16 << 20
)

// limits is how the peer's memory is divided.
type limits struct {
	bytes int
	// hubs is how many other hubs may link to this one. They do not take the place of followers,
	// or each further hub would leave room for fewer.
	followers, hubs, handshakes, snapshots int
	// behind is the bytes of the send log, which all followers share, and reports those of the held reports.
	behind, reports int
}

// divide gives half to the followers. Each limit lets the smallest task work.
func divide(bytes int) limits {
	sixteenth := bytes / 16
	sessions := min(8*sixteenth/sessionSize, maxSessions)
	return limits{
		bytes:      bytes,
		followers:  sessions,
		hubs:       max(sessions/2, 16),
		behind:     min(3*sixteenth, maxBehind),
		reports:    2 * sixteenth,
		handshakes: min(max(2*sixteenth/handshakeSize, 8), maxHandshakes),
		snapshots:  min(max(sixteenth/snapshotSize, 1), maxSnapshots),
	}
}

// limits adds to the peers' share what the records leave of theirs. Few tasks are hubs, so a
// share of its own for hundreds of followers would be wasted on all the others.
func (g *Group) limits() limits {
	bytes := g.share
	for _, c := range g.clusters {
		bytes += max(c.Records.Limit()-int(c.size.Load()), 0)
	}
	return divide(min(bytes, memory.Limit(0).Share(memory.Peers)))
}

// isNearlyFull leaves room for a few more, so that it does not change with each follower.
func (l limits) isNearlyFull(followers int) bool { return followers >= l.followers*7/8 }

// checkRoom returns why the hub cannot take another session. The caller holds mu.
func (h *hub) checkRoom(kind audience) error {
	switch l := h.limits(); {
	case kind == followers && h.presence.followers >= l.followers:
		return h.refuseFollower(l)
	case kind == otherHubs && len(h.sessions)-h.presence.followers >= l.hubs:
		return faultf(faultTooMuch, "%v", h.options.Memory.Refuse("this hub links to no more than %d others", l.hubs))
	}
	return nil
}

// crowd is how many peers a hub must turn away before they wait for further hubs. A few had better watch Nomad.
func (l limits) crowd() int { return max(l.followers/4, 2) }

// noteTurnedAway and isCrowded need mu.
func (h *hub) noteTurnedAway(peer *wire.Peer) {
	if len(h.turnedAway) < 2*h.limits().crowd() {
		h.turnedAway[peer.GetAddress()] = time.Now()
	}
}

func (h *hub) isCrowded(l limits) bool {
	maps.DeleteFunc(h.turnedAway, func(_ string, at time.Time) bool { return time.Since(at) > queueDelay })
	return len(h.turnedAway) >= l.crowd()
}

func (g *Group) refuseFollower(l limits) error {
	return faultf(faultTooMuch, "%v", g.options.Memory.Refuse("this hub takes no more than %d followers, so further ones look for another", l.followers))
}

// keepWithin drops the latest followers once the records have taken their room, and accounts for the rest. The caller holds mu.
func (h *hub) keepWithin(l limits) {
	if h.presence.followers > l.followers {
		all := slices.SortedFunc(maps.Keys(h.sessions), func(a, b *session) int { return a.began.Compare(b.began) })
		for _, s := range slices.DeleteFunc(all, func(s *session) bool { return s.audience != followers })[l.followers:] {
			s.drop(h.refuseFollower(l))
		}
	}
	h.options.Memory.SetLimit(l.bytes)
	h.options.Memory.SetUsed((len(h.sessions)+len(h.mesh.linked))*sessionSize + h.reportBytes)
}
