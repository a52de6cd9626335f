package publish

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// releaseTimeout bounds how long giving up the lease delays a shutdown.
const releaseTimeout = 2 * time.Second

// lease is this server's part in its owner's heartbeat. Every write is conditional on
// that record, so a server that has lost the lease cannot write, even before it knows.
type lease struct {
	// held is as of the latest read.
	held bool
	// beatAt is when this server last wrote the record, and beatStale what it said there.
	beatAt    time.Time
	beatStale bool
	// beatDue is set if the record must be written again before its time.
	beatDue bool
	// unseen is the count that it wrote, until a read has shown that or a later one.
	unseen uint64
}

// keepLease beats if it is time to, or takes the lease if it is free. It returns
// whether it wrote, and when it next has something to do.
func (p *Publisher) keepLease(ctx context.Context, now time.Time) (wrote bool, next time.Duration, err error) {
	current, err := p.zone.heartbeat(p.Owner)
	p.noteLease(current.writer == p.id, current.writer)
	if err != nil {
		return false, 0, err
	}
	// The transfers of a zone that the primary signs can lag behind its updates.
	if current.count < p.lease.unseen && now.Sub(p.lease.beatAt) < p.Heartbeat {
		return false, 0, fmt.Errorf("%w: the primary took our heartbeat, but does not show it", ErrConflict)
	}
	justBeat := p.lease.unseen > 0
	p.lease.unseen = 0

	stale := p.stale != ""
	if p.lease.held {
		untilBeat := p.Heartbeat - now.Sub(p.lease.beatAt)
		if stale != p.lease.beatStale || p.lease.beatDue {
			untilBeat = 0
		}
		// Names get a turn between two beats, however slow the provider is.
		if justBeat || untilBeat > 0 {
			return false, max(untilBeat, 0), nil
		}
	} else {
		untilFree := missedBeats*current.interval - p.liveness[p.Owner].lasted
		betterInformed := current.stale && !stale
		if current.writer != "" && untilFree > 0 && !betterInformed {
			return false, min(untilFree, p.Heartbeat), nil
		}
	}

	err = p.writeHeartbeat(ctx, heartbeat{count: current.count + 1, interval: p.Heartbeat, writer: p.id, stale: stale})
	if err != nil {
		return false, 0, err
	}
	if now.Sub(p.lease.beatAt) > missedBeats*p.Heartbeat {
		p.forgetClaims() // We may have been evicted, which is no tampering.
	}
	p.lease.beatAt, p.lease.beatStale, p.lease.beatDue, p.lease.unseen = now, stale, false, current.count+1
	p.retryUnsettled(p.pace().retriesPerBeat)
	return true, p.Heartbeat, nil
}

func (p *Publisher) writeHeartbeat(ctx context.Context, beat heartbeat) error {
	old := p.zone.heartbeatSet(p.Owner)
	set := RRset{Name: old.Name, Type: TXT, TTL: p.limits.MinTTL, Data: []string{beat.encode()}}
	return p.write(ctx, Update{Changes: []Change{{old, set}}})
}

func (p *Publisher) noteLease(held bool, writer string) {
	if held == p.lease.held {
		return
	}
	if held {
		p.Log.Infof("Publishing in %s as the writer for the owner %s", p.Zone, p.Owner)
		for name := range p.zone.nodes {
			p.zone.outdate(name)
		}
	} else {
		p.Log.Infof("No longer the writer in %s: the lease is with %+.80q", p.Zone, writer)
	}
	p.lease.held = held
	p.forgetClaims()
}

// release lets another server take over at once. It removes nothing.
func (p *Publisher) release(ctx context.Context) {
	if !p.lease.held && p.lease.unseen == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	err := p.read(ctx, Changes)
	current, _ := p.zone.heartbeat(p.Owner) // One that cannot be read is not ours.
	if err == nil && current.writer == p.id {
		err = p.writeHeartbeat(ctx, heartbeat{count: current.count + 1, interval: p.Heartbeat})
	}
	if err != nil && !errors.Is(err, ErrConflict) {
		p.Log.Warningf("Cannot give up the lease in %s, so a takeover will wait for %d beats: %v", p.Zone, missedBeats, err)
	}
	p.lease = lease{}
	p.forgetClaims()
}
