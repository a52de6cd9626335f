package peers

import (
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// tick is how often a peer reconsiders its role.
	tick = 250 * time.Millisecond
	// pingPeriod and silenceLimit notice a frozen peer, after three pings.
	pingPeriod   = 2 * time.Second
	silenceLimit = 6 * time.Second
	// connectLimit is for connecting with the handshake, and for a whole call of Describe.
	connectLimit = 3 * time.Second
)

// stopwatch measures for how long a condition has held. The zero value has never seen it hold.
type stopwatch struct{ since time.Time }

// held notes whether the condition holds now, and reports whether it has for the duration.
func (s *stopwatch) held(holds bool, duration time.Duration) bool {
	switch {
	case !holds:
		s.since = time.Time{}
	case s.since.IsZero():
		s.since = time.Now()
	}
	return holds && time.Since(s.since) >= duration
}

// jittered returns from half of the duration up to one and a half.
func jittered(duration time.Duration) time.Duration { return wait.Jitter(duration/2, duration*3/2) }
