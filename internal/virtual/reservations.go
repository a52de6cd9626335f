package virtual

import (
	"maps"
	"math"
	"time"
)

// expiry is the end of a reservation in its upper half, and the address in its lower.
type expiry uint64

func expiryOf(r rule) expiry { return expiry(r.reservedUntil)<<32 | expiry(r.address) }

func (a *assigner) reserve(r rule, until unixTime) {
	r.reservedUntil, r.plan = until, nil
	a.rules.Set(r)
	a.expiries.Insert(expiryOf(r))
	a.budget.charge(r.holder, reservationCost(r.holder))
}

// release frees an address, if it is reserved.
func (a *assigner) release(r rule) {
	if r.reservedUntil != 0 {
		a.rules.Delete(r)
		a.expiries.Delete(expiryOf(r))
		a.budget.charge(r.holder, -reservationCost(r.holder))
	}
}

func (a *assigner) expire(now time.Time) {
	a.releaseUpTo(now, func(name) bool { return true })
	maps.DeleteFunc(a.lingering, func(_ string, until time.Time) bool { return !now.Before(until) })
}

// shed frees what namespaces that are short of memory have reserved for names that no longer linger.
func (a *assigner) shed(now time.Time) {
	if len(a.budget.short) > 0 {
		a.releaseUpTo(now.Add(reserveFor-lingerFor), func(holder name) bool {
			_, short := a.budget.short[holder.namespace()]
			return short
		})
	}
}

func (a *assigner) releaseUpTo(end time.Time, picks func(holder name) bool) {
	first := len(a.touched)
	for next := range a.expiries.Scan {
		r := a.rules.get(address(next))
		if r.reservedUntil > unixTimeOf(end) {
			break
		}
		if picks(r.holder) {
			a.touched = append(a.touched, r.address)
		}
	}
	for _, at := range a.touched[first:] {
		a.release(a.rules.get(at))
	}
}

// lasting says until when each namespace has a name.
type lasting map[string]time.Time

var forever = time.Unix(math.MaxUint32, 0)

func (l lasting) note(r rule) {
	until := forever
	if !r.held() {
		until = r.lingersUntil()
	}
	if r.current() && until.After(l[r.holder.namespace()]) {
		l[r.holder.namespace()] = until
	}
}

func (a *assigner) namespaces() lasting {
	all := maps.Clone(a.lingering)
	names := a.claimants.Iter()
	defer names.Release()
	for more := names.First(); more; {
		namespace := names.Item().name.namespace()
		all[namespace] = forever
		more = names.Seek(&claimant{name: name(namespace + "/\xff")})
	}
	return all
}
