package peers

import (
	"cmp"
	"fmt"
	"time"
)

// Role is what a peer does. The values are metric labels.
type Role string

// The roles.
const (
	// Hub watches Nomad, and is in touch with another peer.
	Hub Role = "hub"
	// Alone watches Nomad, and is in touch with none.
	Alone    Role = "alone"
	Follower Role = "follower"
	// Searching has no hub yet, and does not watch Nomad yet.
	Searching Role = "searching"
)

// Status is a peer's part in its group, as of a moment ago.
type Status struct {
	Role Role
	// Hub is the address of a follower's hub.
	Hub string
	// Lag is how long a message takes to a follower's hub and back, behind all changes on their way.
	Lag time.Duration
	// Hubs counts those that the peer knows of, and Followers its own.
	Hubs, Followers int
	// Registered counts the peers that Nomad lists.
	Registered int
}

// String returns the line for a _status answer.
func (s Status) String() string {
	return fmt.Sprintf("peers role=%s hub=%s lag=%s hubs=%d followers=%d copies=%d",
		s.Role, cmp.Or(s.Hub, "none"), s.Lag.Round(time.Millisecond), s.Hubs, s.Followers, s.Registered)
}

// Status takes no lock.
func (g *Group) Status() Status { return *g.status.Load() }

func (g *Group) setStatus(status Status) {
	ranking, _ := g.directory.rankings()
	status.Registered = ranking.size()
	g.status.Store(&status)
}

// Watching reports whether the peer is a hub or alone. It takes no lock.
func (g *Group) Watching() bool { return g.hub.Load() != nil }

// AmongFirstHubs is Watching, while fewer than so many current hubs outrank the peer.
func (g *Group) AmongFirstHubs(count int) bool {
	return g.Watching() && g.directory.position(*g.knownHubs.Load()).currentAbove < count
}
