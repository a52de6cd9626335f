package publish

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// The pause after a failure doubles from firstPause.
	firstPause = 50 * time.Millisecond
	// longestRetryAfter is below the default of expire.
	longestRetryAfter = 5 * time.Minute
	// maxConflicts in a row are more than races explain.
	maxConflicts = 5
)

// Run publishes until ctx ends. It keeps the lease: see Inherit and Release.
func (p *Publisher) Run(ctx context.Context) {
	defer p.openAccounts()()
	failures := 0
	for ctx.Err() == nil {
		pause, err := p.step(ctx)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			failures = 0
		} else {
			pause = jitter(min(firstPause<<min(failures, 10), p.pace().longestPause, p.Heartbeat))
			failures++
		}
		if throttled, is := errors.AsType[*ThrottledError](err); is {
			pause += min(throttled.RetryAfter, longestRetryAfter)
		}
		isConflict := errors.Is(err, ErrConflict)
		if isConflict && failures >= maxConflicts {
			p.whole.routine = true // The zone may have been edited or restored without a new serial.
		}
		if err != nil && (!isConflict || failures > maxConflicts) {
			p.noteError(err)
		}
		p.sleep(ctx, pause, err == nil)
	}
}

// sleep ends early for a change in Nomad, unless it is a pause after a failure.
func (p *Publisher) sleep(ctx context.Context, pause time.Duration, interruptible bool) {
	deadline := time.Now().Add(pause)
	for {
		p.desired.memory.SetLeavingOut(len(p.full) > 0)
		p.status.Store(p.makeStatus())
		if !p.wake.WaitUntil(ctx, deadline) || !time.Now().Before(deadline) {
			return
		}
		if !p.report.eligible || !p.takePending() || !interruptible {
			continue
		}
		if p.lease.held || p.DryRun {
			return
		}
		deadline = time.Now().Add(min(time.Until(deadline), jitter(p.pace().standbyDelay)))
	}
}

// jitter keeps owners that collided from colliding again.
func jitter(pause time.Duration) time.Duration { return wait.Jitter(pause*2/3, pause*4/3) }

// step reads the zone and makes at most one more request, so that no work waits long for another. It
// returns when to step again, which is at once after a write: that is how every write is read back.
func (p *Publisher) step(ctx context.Context) (time.Duration, error) {
	p.report.eligible = p.Eligible == nil || p.Eligible()
	if !p.report.eligible {
		p.release(ctx)
		p.noteError(nil)
		return min(time.Second, p.Heartbeat), nil
	}
	p.takePending()
	if err := p.read(ctx, Changes); err != nil {
		return 0, err
	}
	now := time.Now()
	p.observeOwners(now)

	next := p.Heartbeat
	if !p.DryRun {
		wrote, untilDue, err := p.keepLease(ctx, now)
		if wrote || err != nil {
			return 0, err
		}
		next = untilDue
	}
	p.planDirty(now)
	isDue, latest := p.whole.due(p.Heartbeat)
	if isDue {
		return 0, p.read(ctx, Whole)
	}

	if !p.queue.isEmpty() {
		return 0, p.noteSuccess(p.writeBatch(ctx, p.nextBatch(now), now))
	}
	return min(next, latest), p.noteSuccess(p.removeAbandonedHeartbeats(ctx))
}

// noteSuccess ends an error if err is nil. A beat alone does not, since the names may still fail.
func (p *Publisher) noteSuccess(err error) error {
	if err == nil && !p.whole.failed {
		p.noteError(nil)
	}
	return err
}

// write makes an update conditional on our owner's heartbeat record.
func (p *Publisher) write(ctx context.Context, update Update) error {
	fence := Update{Conditions: []RRset{p.zone.heartbeatSet(p.Owner)}}
	err := p.Provider.Write(ctx, merge(fence, update))
	p.requests.Writes[resultOf(err)]++
	return err
}

func (p *Publisher) observeOwners(now time.Time) {
	notAlive := p.liveness.observe(p.zone, &p.Settings, now)
	if maps.Equal(notAlive, p.notAlive) {
		return
	}
	for owner, state := range notAlive {
		p.whole.routine = p.whole.routine || state == abandoned && p.notAlive[owner] != abandoned // To find its claims.
		if p.notAlive[owner] == alive {
			p.Log.Warningf("The owner %+q in %s has stopped beating, and counts as dead", owner, p.Zone)
		}
	}
	p.notAlive = notAlive
	p.markAll()
}

func (p *Publisher) removeAbandonedHeartbeats(ctx context.Context) error {
	for owner, state := range p.notAlive {
		if state != abandoned || p.zone.claimsBy[owner] > 0 || !p.lease.held || p.whole.needed {
			continue
		}
		old := p.zone.heartbeatSet(owner)
		err := p.write(ctx, Update{Conditions: []RRset{old}, Changes: []Change{{old, RRset{Name: old.Name, Type: TXT}}}})
		// A key may well be barred from the records of other owners.
		if err != nil && !errors.Is(err, ErrRefused) {
			return err
		}
	}
	return nil
}
