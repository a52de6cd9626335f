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

// extend reports false, and does nothing, if the moment is earlier: readers may rely on the one they saw.
func (e *Expiry) extend(to *Expiry) bool {
	later := to.unixNano.Load()
	if later < e.unixNano.Load() {
		return false
	}
	e.unixNano.Store(later)
	return true
}
