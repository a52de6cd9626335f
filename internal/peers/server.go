package peers

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

const (
	// upstreamWindow is the least that gRPC allows.
	upstreamWindow = 64 << 10
	// maxHeaders is far above what gRPC itself sends.
	maxHeaders = 4 << 10
	// maxNodeID is longer than Nomad's 36 characters.
	maxNodeID = 128
)

// serve answers other peers until ctx ends.
func (g *Group) serve(ctx context.Context) {
	// Callers wait for the first read of the secret, or both ends would log that they share none.
	select {
	case <-g.secrets.Loaded():
	case <-time.After(firstSampleWait):
	case <-ctx.Done():
	}
	server := wire.NewServer(service{g},
		grpc.Creds(g.handshaker(ctx)),
		grpc.ConnectionTimeout(connectLimit),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: silenceLimit}),
		grpc.MaxConcurrentStreams(1), grpc.MaxHeaderListSize(maxHeaders), grpc.WaitForHandlers(true),
		grpc.StaticStreamWindowSize(upstreamWindow), grpc.StaticConnWindowSize(upstreamWindow),
		// TLS has a buffer of its own, and another for each follower would cost 32 KiB.
		grpc.ReadBufferSize(0))
	stopped := make(chan struct{})
	context.AfterFunc(ctx, func() {
		server.Stop()
		close(stopped)
	})
	err := server.Serve(g.options.Listener)
	if ctx.Err() == nil {
		g.options.Log.Errorf("Cannot serve the peers any longer: %v", err)
	}
	<-stopped
}

// service implements wire.PeersServer.
type service struct{ *Group }

func (s service) Describe(ctx context.Context, hello *wire.Hello) (*wire.Roster, error) {
	conn := callerOf(ctx)
	err := s.checkHello(conn, hello)
	if err != nil {
		s.noteEnd(conn.RemoteAddr().String(), err)
		return nil, err
	}
	h := s.hub.Load()
	if h == nil {
		return s.followerRoster(), nil
	}
	if hello.GetMembers() > 0 {
		return &wire.Roster{Members: h.members(int(min(hello.GetMembers(), maxMembers)))}, nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.roster, nil
}

// followerRoster is the roster of a peer that is no hub.
func (g *Group) followerRoster() *wire.Roster {
	roster := &wire.Roster{}
	for _, h := range *g.knownHubs.Load() {
		if h.GetAddress() != g.self.GetAddress() {
			roster.Hubs = append(roster.Hubs, h)
		}
	}
	return roster
}

func (s service) Follow(stream wire.Peers_FollowServer) error {
	c := &call{stream: stream, conn: callerOf(stream.Context())}
	c.silence = time.AfterFunc(silenceLimit, func() { c.drop(errSilent) })
	defer c.silence.Stop()
	err := s.answer(c)
	if dropped := c.dropped.Load(); dropped != nil {
		err = *dropped
	}
	s.noteEnd(c.conn.RemoteAddr().String(), err)
	return err
}

func (s service) answer(c *call) error {
	first := &wire.Upstream{}
	err := c.stream.RecvMsg(first)
	if err != nil {
		return err
	}
	err = s.checkHello(c.conn, first.GetHello())
	if err != nil {
		return err
	}
	h := s.hub.Load()
	if h == nil {
		return c.stream.SendMsg(&wire.Downstream{Roster: s.followerRoster()})
	}
	return h.serveSession(c, first.GetHello())
}

func (g *Group) checkHello(conn *secret.Conn, hello *wire.Hello) error {
	address := hello.GetPeer().GetAddress()
	switch {
	case !conn.Trusted():
		return errRetired
	case hello == nil:
		return faultf(faultJunk, "its first message is no hello")
	case hello.GetVersion() != wire.Version:
		return faultf(faultVersion, "one peer speaks version %d of the protocol, and the other version %d. "+
			"This passes when an upgrade has reached both", hello.GetVersion(), wire.Version)
	case hello.GetSelection() != g.selection:
		return errSelection
	case address != "" && !isAddress(address), len(hello.GetPeer().GetNode()) > maxNodeID, len(hello.GetPeer().GetRelease()) > maxRelease:
		return faultf(faultJunk, "its hello has a bad address, node or release")
	}
	return nil
}

// call is the server's end of a stream.
type call struct {
	stream  grpc.ServerStream
	conn    *secret.Conn
	silence *time.Timer
	dropped atomic.Pointer[error]
}

// drop ends the call by closing its connection, which also frees a sender that waits for the peer.
func (c *call) drop(cause error) {
	c.dropped.CompareAndSwap(nil, &cause)
	_ = c.conn.NetConn().Close()
}
