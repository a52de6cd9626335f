package publish

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

// After a read of the whole zone, the next waits for so many times as long as it took,
// so that a large zone leaves time for writing.
const (
	restBeforeNeededRead  = 3
	restBeforeRoutineRead = 20
)

// wholeReads says when the zone is to be read whole.
type wholeReads struct {
	// needed is set if a name waits for it, and routine if it may bring something new.
	needed, routine bool
	// failed is set if the latest listing did.
	failed  bool
	endedAt time.Time
	took    time.Duration
}

// due returns whether to read now, and else the longest that the next step may wait.
func (w *wholeReads) due(heartbeat time.Duration) (now bool, latest time.Duration) {
	rested := time.Since(w.endedAt)
	if w.needed {
		return rested >= restBeforeNeededRead*w.took, restBeforeNeededRead*w.took - rested
	}
	return w.routine && rested >= max(heartbeat/2, restBeforeRoutineRead*w.took), heartbeat
}

func (p *Publisher) read(ctx context.Context, scope Scope) error {
	if p.zone.hasTooManyOwners() {
		scope = Whole
	}
	began, r := time.Now(), &receiver{Publisher: p}
	var err error
	if p.limits.Transfers {
		err = p.Provider.Read(ctx, Query{Scope: scope}, r)
	} else {
		err = p.list(ctx, scope, r)
	}
	p.requests.Reads[resultOf(err)]++
	if r.scope == Whole {
		p.requests.WholeReads++
		p.whole.endedAt, p.whole.took = time.Now(), time.Since(began)
	}
	if r.scope == Whole || r.redirected {
		p.markAll()
	}
	if p.zone.hasTooManyOwners() {
		return fmt.Errorf("the zone's owners take more than the limit of %d KiB", maxOwnerBytes>>10)
	}
	return err
}

// receiver takes the records of one read into the zone, and marks the names that they concern.
type receiver struct {
	*Publisher
	scope Scope
	// redirected is set if a delegation has changed.
	redirected bool
	// repeatsClaims is set if they have been counted before.
	repeatsClaims bool
}

func (r *receiver) Begin(scope Scope) {
	r.scope = scope
	if scope == Whole {
		r.zone.reset()
		r.whole.needed, r.whole.routine = false, false
	}
}

func (r *receiver) Receive(received Record) {
	memory.Pace()
	name, kept := received.Name, record{received.Value, received.TTL}
	if received.Opaque != "" && slices.Contains(publishedTypes(name), received.Type) {
		kept.Value = Value{opaqueType, received.Opaque}
	}
	if owner, isHeartbeat := strings.CutSuffix(name, ownersLabels+r.Zone); isHeartbeat {
		if received.Type == TXT {
			r.zone.editHeartbeat(owner, received)
		}
		return
	}
	if subject, isClaim := claimedName(name, r.Zone); isClaim && received.Type == TXT {
		name, kept.Type = subject, claimType
		r.noteClaim(name, received)
	}
	if r.zone.edit(name, kept, received.Removed) && r.scope != Whole {
		r.redirected = r.redirected || kept.Type.redirects()
		r.mark(name)
		r.mark(kept.target())
	}
}

// noteClaim tracks a name that we may have to clean up.
func (r *receiver) noteClaim(name string, received Record) {
	c, err := decodeClaim(received.Data)
	if err != nil {
		return // The plan reports it, if the name concerns us.
	}
	if !r.repeatsClaims {
		r.zone.countClaim(c.owner, received.Removed)
	}
	if received.Removed || r.entries[name] != nil || c.owner != r.Owner && r.notAlive[c.owner] != abandoned {
		return
	}
	// A quarter of the room stays free for the records of those that are tracked.
	if r.zone.memory.RoomFor("") < r.zone.memory.Limit()/4 {
		r.whole.routine = true
		return
	}
	r.track(name, "")
}
