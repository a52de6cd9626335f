package publish

import (
	"maps"
	"strings"
	"time"
)

const (
	// missedBeats is how many a writer may miss before another server takes over.
	missedBeats = 3
	// MinBeatsToExpire leaves time for a takeover, which may start a beat late.
	MinBeatsToExpire = missedBeats + 2
	// abandonAfter is the silence after which even the last values of a name go.
	abandonAfter = 24 * time.Hour
)

type ownerState int

const (
	alive ownerState = iota
	dead
	abandoned
)

// silence measures for how long a heartbeat has been seen not to move. It uses only
// our own monotonic clock, and no time that is written in the zone.
type silence struct {
	text      string
	lasted    time.Duration
	countedTo time.Time
}

// see reports whether the heartbeat has moved.
func (s *silence) see(set RRset, now time.Time) bool {
	text := strings.Join(set.Data, "\n")
	if text == s.text && !s.countedTo.IsZero() {
		return false
	}
	*s = silence{text: text, countedTo: now}
	return true
}

// count adds the time since it was last called, unless that is too long to vouch for.
func (s *silence) count(now time.Time, interval time.Duration) {
	if gap := now.Sub(s.countedTo); gap <= 2*interval {
		s.lasted += gap
	}
	s.countedTo = now
}

// liveness holds the silence of each owner, our own included.
type liveness map[string]*silence

// observe takes note of the zone as just read, and returns the other owners that are
// not alive. Their silence counts only from one beat of our own owner to the next,
// so time in which the zone could not be read, or not be written, is left out.
func (l liveness) observe(z *zone, s *Settings, now time.Time) map[string]ownerState {
	owners := z.owners()
	owners[s.Owner] = struct{}{}
	maps.DeleteFunc(l, func(owner string, _ *silence) bool {
		_, known := owners[owner]
		return !known
	})
	for owner := range owners {
		if l[owner] == nil {
			l[owner] = &silence{}
		}
	}
	weBeat := l[s.Owner].see(z.heartbeatSet(s.Owner), now)
	l[s.Owner].count(now, s.Heartbeat)

	notAlive := map[string]ownerState{}
	for owner, quiet := range l {
		if owner == s.Owner {
			continue
		}
		quiet.see(z.heartbeatSet(owner), now)
		if weBeat {
			quiet.count(now, s.Heartbeat)
		}
		beat, err := z.heartbeat(owner)
		expire := max(s.Expire, MinBeatsToExpire*beat.interval)
		switch {
		case err != nil: // A later format may show life in another way.
		case quiet.lasted >= max(abandonAfter, expire):
			notAlive[owner] = abandoned
		case quiet.lasted >= expire:
			notAlive[owner] = dead
		}
	}
	return notAlive
}
