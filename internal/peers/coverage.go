package peers

import (
	"maps"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

// coverage says which nodes a hub polls for. Nothing that it holds is ever modified.
type coverage struct {
	self string
	// hubs share the nodes. It is empty if this hub takes no part.
	hubs []string
	// polled holds the nodes that poll themselves.
	polled map[string]bool
	// silent holds those whose peer nobody hears, unless they are so many that the fault is likely ours.
	silent map[string]bool
}

// silentOneIn says how many are too many: more than one node in three. A single node never is.
const silentOneIn = 3

// isShare reports whether the node falls to this hub. A hub that comes or goes moves only its own share.
func (c coverage) isShare(node string) bool {
	ours := hash(c.self + node)
	return len(c.hubs) > 0 && !slices.ContainsFunc(c.hubs, func(other string) bool { return hash(other+node) > ours })
}

// shareNodes tells the checkers which nodes have no peer and fall to this hub.
func (h *hub) shareNodes(place position) {
	ranking, _ := h.directory.rankings()
	h.mu.Lock()
	last := h.coverage
	next := coverage{self: h.self.GetAddress(), hubs: h.pollingHubs(place), polled: h.presence.polled()}
	pollsSame := next.polled == nil || maps.Equal(next.polled, last.polled)
	if pollsSame {
		next.polled = last.polled
	}
	if silent := h.presence.silent(ranking.members()); len(silent) <= max(ranking.size()/silentOneIn, 1) {
		next.silent = silent
	}
	h.coverage = next
	h.tidyReports()
	serves := h.servesGroup(place)
	h.mu.Unlock()

	// Otherwise nobody renews the verdicts on other nodes, and they must age.
	h.eachChecker(func(c *cluster) { c.Checker.SetConnected(serves) })
	if slices.Equal(next.hubs, last.hubs) && (len(next.hubs) == 0 || pollsSame && maps.Equal(next.silent, last.silent)) {
		return
	}
	h.eachChecker(func(c *cluster) {
		if c == h.home() {
			c.Checker.Cover(func(node string) bool { return !next.polled[node] && next.isShare(node) }, next.silent)
		} else {
			c.Checker.Cover(next.isShare, nil)
		}
	})
}

// pollingHubs returns the hubs that share the nodes without a peer, if this is one of them.
func (h *hub) pollingHubs(place position) []string {
	if !h.knowsAbsences(place) {
		return nil
	}
	var all, working []string
	for _, peer := range h.roster.GetHubs() {
		all = append(all, peer.GetAddress())
		if peer.GetState() != wire.Hub_TROUBLED {
			working = append(working, peer.GetAddress())
		}
	}
	if len(working) == 0 {
		working = all
	}
	if !slices.Contains(working, h.self.GetAddress()) {
		return nil
	}
	return working
}

// servesGroup reports whether this hub is in touch with a peer, or is one of the first few. If the peers
// cannot reach each other, all watch Nomad, but only those few may poll every node. The caller holds mu.
func (h *hub) servesGroup(place position) bool {
	return (len(h.sessions) > 0 || len(h.mesh.linked) > 0 || place.rank < place.hubs) && h.secrets.IDs() != ""
}

// knowsAbsences reports whether this hub may conclude that a peer which it does not hear is absent.
// A new hub has not heard from all yet. The caller holds mu.
func (h *hub) knowsAbsences(place position) bool {
	return h.servesGroup(place) && time.Since(h.began) >= coverGrace
}
