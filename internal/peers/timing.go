package peers

import (
	"math/rand/v2"
	"time"
)

const (
	// tick is how often a copy reconsiders its role.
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
func jittered(duration time.Duration) time.Duration { return duration/2 + rand.N(duration) }

// signal fills a channel that has room for one, and never waits.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
