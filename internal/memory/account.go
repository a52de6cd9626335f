package memory

import (
	"fmt"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Account counts the bytes that one user of a share holds. It never waits, and is safe
// for concurrent use. A nil Account has no limit, and counts nothing.
type Account struct {
	part Part
	log  registry.Logger

	mu          sync.Mutex
	limit, used int
	tenants     map[string]int
	measure     func() int
	// leavingOut lasts until it is taken back, and a refusal for a while after refusedAt.
	leavingOut          bool
	refusedAt, loggedAt time.Time
}

// Open returns an account of so many bytes, which counts in Report until Close.
func Open(part Part, bytes int, log registry.Logger) *Account {
	a := &Account{part: part, limit: bytes, log: log, tenants: map[string]int{}}
	accounts.Store(a, nil)
	return a
}

// NewScratch returns an account which is not reported, and cannot Refuse.
func NewScratch(limit int) *Account { return &Account{limit: limit, tenants: map[string]int{}} }

// Scratch is NewScratch with the same limit.
func (a *Account) Scratch() *Account { return NewScratch(a.Limit()) }

// Close takes the account out of Report.
func (a *Account) Close() { accounts.Delete(a) }

// Limit returns the most that the account may hold.
func (a *Account) Limit() int {
	if a == nil {
		return unlimited
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.limit
}

// Free returns what is left of the limit.
func (a *Account) Free() int {
	free := unlimited
	a.change(func() { free = max(a.limit-a.used, 0) })
	return free
}

// SetLimit is for a share that is divided anew. What is held stays.
func (a *Account) SetLimit(bytes int) { a.change(func() { a.limit = bytes }) }

// Take adds the bytes if they fit. If not, the caller does without, and calls Refuse.
func (a *Account) Take(bytes int) bool {
	fits := true
	a.change(func() {
		if fits = bytes <= 0 || bytes <= a.limit-a.used; fits {
			a.used += bytes
		}
	})
	return fits
}

// Release gives back what was taken.
func (a *Account) Release(bytes int) { a.Take(-bytes) }

// SetUsed is for a part that adds up its own use, and compares it with Limit itself.
func (a *Account) SetUsed(bytes int) { a.change(func() { a.used = bytes }) }

// MeasureWith is SetUsed for a part that may take no lock. The function is called for each Report.
func (a *Account) MeasureWith(used func() int) { a.change(func() { a.measure = used }) }

// heldPerFree is how many bytes a tenant may hold for each that stays free. So one alone gets
// eight ninths of the account, a second as much of the rest, and none can take it all.
const heldPerFree = 8

// RoomFor returns how many more bytes a tenant, which is a namespace, may take.
func (a *Account) RoomFor(tenant string) int {
	room := unlimited
	a.change(func() { room = a.roomFor(tenant) })
	return room
}

func (a *Account) roomFor(tenant string) int {
	return max((heldPerFree*(a.limit-a.used)-a.tenants[tenant])/(heldPerFree+1), 0)
}

// TakeFor is Take within a tenant's room. To shrink, by a negative number, always fits.
func (a *Account) TakeFor(tenant string, bytes int) bool {
	fits := true
	a.change(func() {
		if fits = bytes <= a.roomFor(tenant); fits {
			a.charge(tenant, bytes)
		}
	})
	return fits
}

// Charge is TakeFor whether the bytes fit or not, for what is held already.
func (a *Account) Charge(tenant string, bytes int) { a.change(func() { a.charge(tenant, bytes) }) }

func (a *Account) charge(tenant string, bytes int) {
	a.used += bytes
	if a.tenants[tenant] += bytes; a.tenants[tenant] == 0 {
		delete(a.tenants, tenant)
	}
}

// HeldBy returns what a tenant holds.
func (a *Account) HeldBy(tenant string) (bytes int) {
	a.change(func() { bytes = a.tenants[tenant] })
	return bytes
}

// Largest returns the tenant that holds most.
func (a *Account) Largest() (tenant string, bytes int) {
	a.change(func() {
		for name, held := range a.tenants {
			if held > bytes {
				tenant, bytes = name, held
			}
		}
	})
	return tenant, bytes
}

// logPeriod is the least time between two lines about one account.
const logPeriod = time.Minute

// Refuse counts a refusal and logs it, at most once a minute. The words say what was refused and
// what follows, as "the service "web" answers SERVFAIL". The error adds the limit and the cure.
func (a *Account) Refuse(format string, args ...any) error {
	refusal := &Refusal{what: fmt.Sprintf(format, args...)}
	due := false
	a.change(func() {
		refusal.part, refusal.limit, a.refusedAt = a.part, a.limit, time.Now()
		if due = a.refusedAt.Sub(a.loggedAt) >= logPeriod; due {
			a.loggedAt = a.refusedAt
		}
		refusals[a.part].Add(1)
	})
	if due {
		a.log.Errorf("%v", refusal)
	}
	return refusal
}

// SetLeavingOut says whether something that was refused is still missing. That keeps the alert on.
func (a *Account) SetLeavingOut(leavingOut bool) { a.change(func() { a.leavingOut = leavingOut }) }

func (a *Account) change(do func()) {
	if a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		do()
	}
}

// Refusal is the error of a part that is past its share.
type Refusal struct { //nolint:errname // The field's word.
	part  Part
	limit int
	what  string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("Out of memory for %s (%.4g MiB): %s. To fix: raise the job's variable memory, or %s without the job",
		r.part, float64(r.limit)/(1<<20), r.what, Variable)
}
