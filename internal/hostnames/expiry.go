package hostnames

import (
	"sync/atomic"
	"time"
)

// Expiry is a moment that a refresh moves on in place, so that a name whose addresses
// stay the same is no news to the services that use it.
type Expiry struct{ unixNano atomic.Int64 }

// ExpiryAt returns an Expiry that starts at the given moment.
func ExpiryAt(at time.Time) *Expiry {
	expiry := &Expiry{}
	expiry.unixNano.Store(at.UnixNano())
	return expiry
}

// Time returns the moment as it is now.
func (e *Expiry) Time() time.Time { return time.Unix(0, e.unixNano.Load()) }

// Extend reports false, and does nothing, if the moment is earlier: readers rely on the one that they saw.
func (e *Expiry) Extend(to time.Time) bool {
	if to.Before(e.Time()) {
		return false
	}
	e.unixNano.Store(to.UnixNano())
	return true
}
