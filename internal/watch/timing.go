package watch

import (
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// alarm finds the earliest of the moments that Run's steps wait for.
type alarm struct {
	now, earliest time.Time
}

// due reports whether the moment has come, and otherwise asks to be woken for it.
func (a *alarm) due(moment time.Time) bool {
	if !moment.After(a.now) {
		return true
	}
	if a.earliest.IsZero() || moment.Before(a.earliest) {
		a.earliest = moment
	}
	return false
}

func (a *alarm) delay() time.Duration {
	if a.earliest.IsZero() {
		return time.Hour
	}
	return time.Until(a.earliest)
}

const (
	firstBackoff = 100 * time.Millisecond
	// maxBackoff is short so that answers are current soon after an outage of any length.
	maxBackoff = 4 * time.Second
)

// backoff returns the pause after so many failures in a row, from half of the
// nominal value up to it.
func backoff(failures int, limit time.Duration) time.Duration {
	pause := min(firstBackoff<<min(max(failures-1, 0), 16), limit)
	return wait.Jitter(pause/2, pause)
}

// jittered keeps the nodes of a cluster from acting in step.
func jittered(period time.Duration) time.Duration { return wait.Jitter(period, period+period/4) }
