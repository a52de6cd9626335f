package peers

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

const (
	// feedWindow is how much of the feed may be on its way. A fixed window also spares the
	// hub the pings with which gRPC would size it after each change.
	feedWindow = 1 << 20
	// maxRoster is far above the hubs that any number of peers needs.
	maxRoster = 4096
)

// DialFrom returns an Options.Dial for the network. Its calls come from the address that the
// peer is registered at, if it has one, which is how firewalls and the others' logs know it.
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
	roster, err := wire.NewPeersClient(conn).Describe(ctx, g.hello())
	if err != nil {
		return nil, err
	}
	return roster.GetHubs(), checkRoster(roster)
}

func checkRoster(roster *wire.Roster) error {
	isBad := func(h *wire.Hub) bool { return !isAddress(h.GetAddress()) }
	if len(roster.GetHubs()) > maxRoster || slices.ContainsFunc(roster.GetHubs(), isBad) {
		return faultf(faultJunk, "its list of hubs is not up to %d addresses", maxRoster)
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
