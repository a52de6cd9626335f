package peers

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

const (
	// feedWindow is how much of the feed may be on its way. A fixed window also spares the
	// hub the pings with which gRPC would size it after each change.
	feedWindow = 1 << 20
	// maxRoster is far above the hubs that any number of copies needs.
	maxRoster = 4096
)

var errNoHub = errors.New("it is no hub")

// DialFrom returns an Options.Dial for the network. Its calls come from the address that the
// copy is registered at, if it has one, which is how firewalls and the peers' logs know it.
func DialFrom(own netip.Addr) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		var dialer net.Dialer
		other, err := netip.ParseAddrPort(address)
		if err == nil && own.BitLen() == other.Addr().BitLen() {
			dialer.LocalAddr = &net.TCPAddr{IP: own.AsSlice()}
		}
		return dialer.DialContext(ctx, network, address)
	}
}

// connection is one authenticated connection to a peer. It is never made anew.
type connection struct {
	*grpc.ClientConn
	secure *secret.Conn
}

func (g *Group) connect(ctx context.Context, address string) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	plain, err := g.options.Dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	// The handshake is made here and not by gRPC, which would turn its error into mere text.
	secure, err := g.secrets.Client(ctx, plain)
	if err != nil {
		return nil, err
	}
	var used atomic.Bool
	dialOnce := func(context.Context, string) (net.Conn, error) {
		if used.Swap(true) {
			return nil, net.ErrClosed
		}
		return secure, nil
	}
	client, err := grpc.NewClient("passthrough:///peer",
		grpc.WithContextDialer(dialOnce), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(feedWindow), grpc.WithStaticConnWindowSize(feedWindow), grpc.WithReadBufferSize(0))
	if err != nil {
		_ = plain.Close()
		return nil, err
	}
	return &connection{ClientConn: client, secure: secure}, nil
}

func (c *connection) close() {
	// This comes first, so that nothing waits to say goodbye to a peer that is frozen.
	_ = c.secure.NetConn().Close()
	_ = c.Close()
}

// describe asks a peer which hubs it knows.
func (g *Group) describe(ctx context.Context, address string) ([]*wire.Hub, error) {
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	conn, err := g.connect(ctx, address)
	if err != nil {
		return nil, err
	}
	defer conn.close()
	roster, err := wire.Describe(ctx, conn.ClientConn, g.hello())
	if err != nil {
		return nil, err
	}
	return roster.GetHubs(), checkRoster(roster)
}

func checkRoster(roster *wire.Roster) error {
	isBad := func(h *wire.Hub) bool { return !isAddress(h.GetAddress()) }
	if len(roster.GetHubs()) > maxRoster || slices.ContainsFunc(roster.GetHubs(), isBad) {
		return faultf(Junk, "its list of hubs is not up to %d addresses", maxRoster)
	}
	return nil
}

// isAddress reports whether the text is IP:PORT, and so is safe to dial, to log and to show.
func isAddress(text string) bool {
	address, err := netip.ParseAddrPort(text)
	return err == nil && address.Addr().Zone() == ""
}

// findHub returns nil if the address is not among the hubs.
func findHub(hubs []*wire.Hub, address string) *wire.Hub {
	for _, h := range hubs {
		if h.GetAddress() == address {
			return h
		}
	}
	return nil
}

// link is the caller's end of a stream from a hub, whether the caller follows it or is a hub too.
type link struct {
	group   *Group
	address string
	hello   *wire.Hello
	// receive is given every message but the pongs. The first is a roster that has the hub in it.
	receive func(*wire.Downstream) error
	// outbox holds messages for the hub. It may be nil.
	outbox chan *wire.Upstream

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
	secrets := l.group.secrets.IDs()
	for isFirst := true; ; isFirst = false {
		message, err := feed.Recv()
		if err != nil {
			return err
		}
		silence.Stop() // The time that we take over a message is not the hub's silence.
		l.heardAt.Store(l.now())
		switch roster := message.GetRoster(); {
		case !conn.Trusted():
			return errSecret
		case roster != nil:
			err = l.checkRoster(roster)
			if roster.GetSecrets() != secrets && roster.GetSecrets() != l.group.secrets.IDs() {
				l.group.secrets.Reread()
			}
			secrets = roster.GetSecrets()
		case isFirst:
			return faultf(Junk, "its first message is no list of hubs")
		}
		if err == nil {
			err = l.take(message)
		}
		if err != nil {
			return err
		}
		silence.Reset(silenceLimit)
	}
}

func (l *link) checkRoster(roster *wire.Roster) error {
	if findHub(roster.GetHubs(), l.address) == nil {
		return errNoHub
	}
	return checkRoster(roster)
}

func (l *link) take(message *wire.Downstream) error {
	if message.GetPong() == 0 {
		return l.receive(message)
	}
	l.unansweredSince.Store(0)
	l.roundTrip.Store(max(l.now()-int64(message.GetPong()), 0))
	return nil
}
