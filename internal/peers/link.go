package peers

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

var errNoHub = errors.New("it is no hub")

// link is the caller's end of a stream from a hub, whether the caller follows it or is a hub too.
type link struct {
	group   *Group
	address string
	hello   *wire.Hello
	// receive is given every message but the pongs. The first is a roster that has the hub in it.
	receive func(*wire.Downstream) error
	// outbox holds messages for the hub. It may be nil.
	outbox chan *wire.Upstream

	// hasRoster and secrets, those of the last roster, belong to read.
	hasRoster bool
	secrets   string

	began time.Time
	// The rest are nanoseconds since began. A ping carries the time at which it was sent.
	heardAt, unansweredSince, roundTrip atomic.Int64
}

func (l *link) now() int64 { return int64(time.Since(l.began)) + 1 }

func (l *link) lastHeard() time.Time { return l.began.Add(time.Duration(l.heardAt.Load())) }

// lag is how long the latest ping took. Its pong queues behind the hub's changes.
func (l *link) lag() time.Duration {
	lag, since := l.roundTrip.Load(), l.unansweredSince.Load()
	if since != 0 {
		lag = max(lag, l.now()-since)
	}
	return time.Duration(lag)
}

// run returns why the link ended.
func (l *link) run(ctx context.Context) error {
	conn, err := l.group.connect(ctx, l.address)
	if err != nil {
		return err
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	defer conn.close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(silenceLimit, func() { cancel(errSilent) })
	defer silence.Stop()

	feed, err := wire.Follow(ctx, conn.ClientConn)
	if err == nil {
		sender.Go(func() { l.send(ctx, feed) })
		err = l.read(feed, conn.secure, silence)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// send leaves it to read to learn why a stream has failed.
func (l *link) send(ctx context.Context, feed wire.Feed) {
	pings := time.NewTicker(pingPeriod)
	defer pings.Stop()
	for message := (&wire.Upstream{Hello: l.hello}); feed.Send(message) == nil; {
		select {
		case <-ctx.Done():
			return
		case message = <-l.outbox:
		case <-pings.C:
			now := l.now()
			l.unansweredSince.CompareAndSwap(0, now)
			message = &wire.Upstream{Ping: uint64(now)}
		}
	}
}

func (l *link) read(feed wire.Feed, conn *secret.Conn, silence *time.Timer) error {
	l.secrets = l.group.secrets.IDs()
	for {
		received, err := feed.Recv()
		if err != nil {
			return err
		}
		silence.Stop() // The time that we take over a message is not the hub's silence.
		l.heardAt.Store(l.now())
		if !conn.Trusted() {
			return errRetired
		}
		for _, message := range wire.Unbatch(received) {
			if err = l.take(message); err != nil {
				return err
			}
		}
		silence.Reset(silenceLimit)
	}
}

func (l *link) checkRoster(roster *wire.Roster) error {
	if roster.GetSecrets() != l.secrets && roster.GetSecrets() != l.group.secrets.IDs() {
		l.group.secrets.Reread()
	}
	l.secrets, l.hasRoster = roster.GetSecrets(), true
	if findHub(roster.GetHubs(), l.address) == nil {
		return errNoHub
	}
	return checkRoster(roster)
}

func (l *link) take(message *wire.Downstream) error {
	if roster := message.GetRoster(); roster != nil {
		if err := l.checkRoster(roster); err != nil {
			return err
		}
	}
	if !l.hasRoster {
		return faultf(faultJunk, "its first message is no list of hubs")
	}
	if message.GetPong() == 0 {
		return l.receive(message)
	}
	l.unansweredSince.Store(0)
	l.roundTrip.Store(max(l.now()-int64(message.GetPong()), 0))
	return nil
}
